// IDX, the format of MNIST and its relatives: a big-endian header of dimensions, and then bytes.
#pragma once

#include <filesystem>

#include "trainer/builtin/dataset.hpp"

namespace fedring::builtin {

/// Pixels are divided by 255. Throws InputError if the files do not fit each other or the model.
Dataset read_idx(const std::filesystem::path& images, const std::filesystem::path& labels,
                 const job::Mlp& model, const RowPicker& pick);

}  // namespace fedring::builtin
