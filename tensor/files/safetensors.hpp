// Models as safetensors files: a little-endian u64 header length, a JSON header, and the data.
// Calls block. Any thread may make them.
#pragma once

#include <filesystem>
#include <map>

#include "tensor/files/bulk_file.hpp"
#include "tensor/layout.hpp"

namespace fedring::tensor {

class SafetensorsFile {
 public:
  /// Reads the header. Throws InputError, with the file and the cause, if the file is missing or malformed.
  static SafetensorsFile open(const std::filesystem::path& path);

  /// A file does not know the kinds of its tensors, so all are parameters.
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return metadata_; }

  /// Fills `out` from `offset` in the tensor `spec`, which must be in the file by its name or an alias.
  void read(const Spec& spec, std::uint64_t offset, std::span<std::byte> out) const;

 private:
  explicit SafetensorsFile(File file);

  File file_;
  Layout layout_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, std::uint64_t> offsets_;
};

/// Writes pieces of a file in any order. The place of every byte follows from the layouts, so equal
/// models give equal files. A tied tensor is written once.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const std::filesystem::path& path, std::initializer_list<const Layout*> layouts,
                    Pool& pool, const std::map<std::string, std::string>& metadata = {});

  /// Where the tensor `spec` begins in the file.
  [[nodiscard]] std::uint64_t position_of(const Spec& spec) const;

  void write_header();
  void write(const Spec& spec, std::uint64_t offset, std::span<const std::byte> bytes);
  /// Ends the writing, and returns once all is on the disk.
  void sync() { file_.sync(); }

 private:
  BulkFile file_;
  std::string header_;
  std::map<std::string, std::uint64_t> offsets_;  // Counted from the end of the header.
};

}  // namespace fedring::tensor
