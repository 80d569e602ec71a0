// What an aggregator starts from: a checkpoint, or else model.init, or else nothing.
#pragma once

#include <optional>

#include "aggregator/checkpoint/checkpoints.hpp"

namespace fedring::aggregator {

struct Origin {
  std::optional<job::Tensors> tensors;
  /// The tensors in model.init, when only the trainers can say which are buffers, frozen or local.
  std::optional<job::InitTensors> init;
  std::optional<roles::aggregator::Progress> progress;
  EventLogMark event_log;

  [[nodiscard]] roles::Round finished() const { return progress ? progress->finished : roles::Round{}; }
};

// Both functions throw InputError if the model does not fit the job.

/// Checks the checkpoint or model.init that it finds, but keeps none of the tensors' values.
Origin find_origin(const job::Job& job, const Checkpoints& checkpoints);
/// Reads the shard's part of model.init into `shard_state`. With an empty `shard_state`, it only checks.
/// An adapter is read over the initial weights that `shard_state` has.
roles::Digests read_init(const job::Job& job, const ShardLayout& shard_layout, const ShardState& shard_state);

}  // namespace fedring::aggregator
