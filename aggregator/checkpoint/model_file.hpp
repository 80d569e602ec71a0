// model.safetensors or best.safetensors, the one file with all of a model's tensors.
//
// Without frozen tensors, it is a second name for a checkpoint's model. With them, it is a file of
// its own and costly to write. It is then written when the aggregator ends, and is removed before a later
// checkpoint counts, so it is never out of date.
//
// Calls block, and return once a new file is on the disk.
#pragma once

#include "aggregator/shard/shard_layout.hpp"

namespace fedring::aggregator {

bool has_frozen(const job::Tensors& tensors);
/// Whether the checkpoint's own file has all tensors, as it does if none is frozen.
bool has_whole_model(const ModelFiles& checkpoint, const update::ModelLayout& layout);
/// A checkpoint of version 1 has the frozen tensors in its own file, where later checkpoints cannot use them.
/// This function copies them out, if they have no file yet.
void extract_frozen(const std::filesystem::path& out, const ModelFiles& checkpoint,
                    const update::ModelLayout& layout);

class ModelFile {
 public:
  static constexpr const char* newest = "model.safetensors";
  static constexpr const char* best = "best.safetensors";

  /// `tensors` must outlive this object.
  ModelFile(std::filesystem::path out, const job::Tensors& tensors, const char* name = newest)
      : out_(std::move(out)), path_(out_ / name), tensors_(tensors) {}

  /// Another checkpoint is about to count.
  void retract() const;
  /// That checkpoint counts. The file is left missing if it is costly to write, unless `is_last`.
  void publish(const ModelFiles& checkpoint, bool is_last) const;
  /// Writes the file that `publish` has left missing.
  void complete(const ModelFiles& checkpoint) const;

 private:
  std::filesystem::path out_;
  std::filesystem::path path_;
  const job::Tensors& tensors_;
};

}  // namespace fedring::aggregator
