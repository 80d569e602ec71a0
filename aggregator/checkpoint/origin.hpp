// What an aggregator starts from: a checkpoint, or else model.init, or else nothing.
#pragma once

#include <optional>

#include "aggregator/checkpoint/checkpoints.hpp"

namespace fedring::aggregator {

struct Origin {
  std::optional<job::Tensors> tensors;
  /// Those in model.init, when only the trainers can say which are buffers, frozen or local.
  std::optional<job::Tensors> init;
  std::optional<roles::aggregator::Progress> progress;
  EventLogMark event_log;

  [[nodiscard]] roles::Round finished() const { return progress ? progress->finished : roles::Round{}; }
};

// Both throw InputError if the model is unfit for the job.

/// Checks what it finds, and keeps none of its numbers.
Origin find_origin(const job::Job& job, const Checkpoints& checkpoints);
roles::Digests read_init(const job::Job& job, const ShardLayout& shard_layout, const ShardState& shard_state);

}  // namespace fedring::aggregator
