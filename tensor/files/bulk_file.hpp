// Writes a large file that is to be on the disk soon, and that nobody is about to read.
//
// Long runs of bytes go past the page cache. Filling the cache with fresh pages, and writing those back,
// takes several times the processor time, which the download of the same model needs just then. Calls block,
// and one thread at a time may make them.
#pragma once

#include "tensor/buffer.hpp"
#include "tensor/files/file.hpp"

namespace fedring::tensor {

class BulkFile {
 public:
  /// Keeps the file's contents, if it exists.
  BulkFile(const std::filesystem::path& path, Pool& pool);

  /// May hold the bytes back until `sync`.
  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  /// Returns once what was written is on the disk.
  void sync();

 private:
  void flush();
  [[nodiscard]] std::span<std::byte> held(std::uint64_t from, std::uint64_t to) const;
  [[nodiscard]] bool write_directly(std::uint64_t from, std::uint64_t to) const;

  std::filesystem::path path_;
  File file_;
  Buffer window_;            // Mirrors the file from the start of the page that `begin_` is in.
  std::uint64_t begin_ = 0;  // The run of bytes that is held back.
  std::uint64_t end_ = 0;
};

}  // namespace fedring::tensor
