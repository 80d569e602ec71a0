// The memory in which a trainer, or a middle aggregator's uplink, has the model.
#pragma once

#include "uplink/frozen_store.hpp"

namespace fedring::uplink {

/// Copies share the memory. `layout` and `frozen` must outlive them.
struct ModelMemory {
  /// For a process that holds whole models, in `copies`.
  static ModelMemory whole(const update::ModelLayout& layout, tensor::Pool copies, FrozenStore& frozen) {
    return {layout, frozen,
            [&layout, copies]() mutable { return update::Model{copies.take(layout.live.bytes())}; }};
  }

  const update::ModelLayout& layout;  ///< Of the whole model.
  FrozenStore& frozen;
  std::function<update::Model()> take_model;  ///< Returns room for a model's live tensors.
  tensor::Pool deltas;                        ///< For encoded deltas and residuals.
};

/// How many copies of the live tensors a trainer needs. roles/trainer/ring_member.hpp says what the first two
/// are for. A committer also keeps the model that the next encoded delta or masked sum is added to.
inline std::size_t copies_for(const job::Job& job) {
  if (job.streaming) return 2;  // The ring's result has only a fragment, and the model is kept anyway.
  return job.compression != job::Compression::none || job.sends_masked_sums() ? 3 : 2;
}

}  // namespace fedring::uplink
