// Models as safetensors files: a little-endian u64 header length, a JSON header, and the data.
// Calls block. Any thread may make them.
#pragma once

#include <filesystem>

#include "tensor/buffer.hpp"
#include "tensor/layout.hpp"

namespace fedring::tensor {

struct Model {
  Layout layout;
  Buffer data;  ///< In the layout's order, whatever the order in the file.
};

/// Throws InputError, with the file and the cause, if the file is missing or malformed.
Model read_safetensors(const std::filesystem::path& path, Pool& pool);

/// Returns once the file is on the disk. Equal models give equal files.
void write_safetensors(const std::filesystem::path& path, const Model& model);

}  // namespace fedring::tensor
