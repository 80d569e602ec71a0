// Positioned reads and durable writes, for tensors and for what is stored beside them.
// Every failure is a RunError that names the file. Calls block; threads may share a File.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "tensor/buffer.hpp"

namespace fedring::tensor {

/// Makes the folder and its parents, unless they exist. Throws InputError.
void make_folder(const std::filesystem::path& folder);

/// Returns once the text is on the disk. A crash leaves the old file or the new one, and perhaps STEM.draft.
void replace_file(const std::filesystem::path& path, std::string_view text);

/// A pool whose buffers are mapped files in `folder`, so the kernel may take their memory back at any time.
/// The files vanish with the process.
Pool pool_of_files(const std::filesystem::path& folder);

class File {
 public:
  enum class Mode : std::uint8_t {
    read,
    replace,  ///< Starts empty.
    update,   ///< Keeps what is there, and is created if missing.
    append,   ///< Like `update`, and every write goes to the end, whatever its offset.
    direct,   ///< For writes past the page cache, which must be of whole pages, from aligned memory.
    scratch,  ///< The path is a folder. The file has no name, so it vanishes with the process.
  };

  File(std::filesystem::path path, Mode mode);
  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  [[nodiscard]] std::uint64_t size() const;
  /// Fills all of `bytes`.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;
  [[nodiscard]] std::string read_text(std::uint64_t offset, std::size_t size) const;
  /// May return fewer bytes than `most`, as when the file has just been truncated.
  [[nodiscard]] std::string read_some(std::uint64_t offset, std::size_t most) const;
  /// The bytes as a buffer that takes no memory until it is read. Nobody may write to that part of the file
  /// while the buffer lives.
  [[nodiscard]] Buffer map(std::uint64_t offset, std::size_t size) const;
  /// Gives the file that size, with its space on the disk set aside, and maps all of it for writing.
  [[nodiscard]] std::shared_ptr<std::byte> map_to_write(std::size_t size) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void truncate(std::uint64_t size) const;
  /// Returns once the contents are on the disk. On a folder, that makes the renames in it durable.
  void sync() const;
  /// False once the file has been moved or removed.
  [[nodiscard]] bool is_at_its_path() const;
  /// Takes an exclusive lock that lasts as long as this object. Returns false if another process has the
  /// lock.
  [[nodiscard]] bool try_lock() const;

 private:
  [[noreturn]] void fail(const char* action) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace fedring::tensor
