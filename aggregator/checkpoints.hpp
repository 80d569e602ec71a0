// The checkpoints in a job's output folder.
//
// A checkpoint is checkpoint/round-N.safetensors and checkpoint/manifest.json, which names it. A model with
// 16-bit floats has their fp32 master copy in checkpoint/round-N.state.safetensors. Renaming the manifest
// into place is the one step that makes it count, so a crash at any instant leaves the old checkpoint or the
// new one, whole. model.safetensors is a second name for the newest model.
//
// Calls block. One thread at a time may make them.
#pragma once

#include <filesystem>
#include <optional>

#include "aggregator/journal.hpp"
#include "roles/aggregator_io.hpp"
#include "tensor/weights.hpp"

namespace fedring::aggregator {

struct Manifest {
  roles::aggregator::Progress progress;
  job::Settings settings;
  JournalMark journal;
  job::Tensors tensors;
};

struct Checkpoint {
  Manifest manifest;
  tensor::Weights weights;
  tensor::Buffer master;  ///< Empty before the first fold, and without 16-bit floats.
};

class Checkpoints {
 public:
  /// Creates the folder and locks it. Throws InputError if it cannot be written or another aggregator has it.
  explicit Checkpoints(std::filesystem::path out);

  [[nodiscard]] std::filesystem::path model_path() const { return out_ / "model.safetensors"; }

  /// The newest checkpoint, if there is one. Throws InputError if it is damaged or belongs to another job.
  std::optional<Checkpoint> resume(const job::Job& job, tensor::Pool& pool) const;
  /// Returns once the checkpoint would survive a power cut.
  void save(const Checkpoint& checkpoint) const;
  /// Removes the models of all rounds but this one.
  void prune(roles::Round kept) const;

 private:
  [[nodiscard]] std::filesystem::path model_of(roles::Round round) const;
  [[nodiscard]] std::filesystem::path state_of(roles::Round round) const;
  void expose(roles::Round round) const;

  std::filesystem::path out_;
  std::filesystem::path folder_;
  tensor::File lock_;
};

}  // namespace fedring::aggregator
