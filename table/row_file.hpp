// One file of stored rows, which can be read a partition at a time. docs/internals/protocol.md gives its
// bytes. Calls block.
#pragma once

#include <filesystem>
#include <functional>

#include "table/schema.hpp"
#include "tensor/files/file.hpp"

namespace fedring::table {

/// What a file's rows belong to.
struct Label {
  std::uint64_t run = 0;
  Forms forms;

  bool operator==(const Label&) const = default;
};

/// Calls `rows_in` for each partition in order. The file appears whole, and would then survive a power cut.
void write_rows(const std::filesystem::path& path, const Label& label,
                const std::function<Bundle(std::size_t partition)>& rows_in);

/// The constructor and `read` throw InputError if the file is damaged, and RunError if it cannot be read.
class RowFile {
 public:
  explicit RowFile(const std::filesystem::path& path);

  [[nodiscard]] const Label& label() const { return label_; }
  [[nodiscard]] std::uint64_t bytes_in(std::size_t partition) const { return extents_[partition].bytes; }
  [[nodiscard]] Bundle read(std::size_t partition) const;

  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::uint64_t hash = 0;
  };

 private:
  [[nodiscard]] tensor::Buffer read(const Extent& extent) const;
  [[noreturn]] void refuse(const std::string& cause) const;

  std::filesystem::path path_;
  tensor::File file_;
  std::uint64_t size_ = file_.size();
  std::vector<Extent> extents_;
  Label label_;
};

}  // namespace fedring::table
