// Models as safetensors files: a little-endian u64 header length, a JSON header, and the data.
// Calls block. Any thread may make them.
#pragma once

#include <filesystem>
#include <map>

#include "tensor/buffer.hpp"
#include "tensor/file.hpp"
#include "tensor/layout.hpp"

namespace fedring::tensor {

class SafetensorsFile {
 public:
  /// Reads the header. Throws InputError, with the file and the cause, if the file is missing or malformed.
  static SafetensorsFile open(const std::filesystem::path& path);

  /// A file does not know the kinds of its tensors, so all are parameters.
  [[nodiscard]] const Layout& layout() const { return layout_; }

  /// The tensors of `layout`, in its order. Each must be in the file, by its name or an alias.
  [[nodiscard]] Buffer read(const Layout& layout, Pool& pool) const;

 private:
  explicit SafetensorsFile(File file);

  File file_;
  Layout layout_;
  std::map<std::string, std::uint64_t> offsets_;
};

struct Packed {
  const Layout& layout;
  Buffer data;
};

/// Returns once the file is on the disk. Equal models give equal files. A tied tensor is written once.
void write_safetensors(const std::filesystem::path& path, std::initializer_list<Packed> parts);

}  // namespace fedring::tensor
