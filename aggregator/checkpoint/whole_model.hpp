// Joins a checkpoint's live and frozen tensors into one file, and takes the frozen tensors out of such a
// file. Calls block, and return once the new file is on the disk.
#pragma once

#include "aggregator/shard/shard_layout.hpp"

namespace fedring::aggregator {

/// Whether the checkpoint's own file has all tensors, as it does if none is frozen.
bool has_whole_model(const ModelFiles& files, const update::ModelLayout& layout);

void write_whole_model(const std::filesystem::path& path, const ModelFiles& files,
                       const update::ModelLayout& layout);
void extract_frozen(const std::filesystem::path& path, const std::filesystem::path& whole_model,
                    const update::ModelLayout& layout);

}  // namespace fedring::aggregator
