// The memory in which a trainer, or a middle aggregator's uplink, has the model.
#pragma once

#include "uplink/frozen_store.hpp"

namespace fedring::uplink {

/// Copies share the memory. `layout` and `frozen` must outlive them.
class ModelMemory {
 public:
  ModelMemory(const update::ModelLayout& layout, tensor::Pool copies, FrozenStore& frozen)
      : layout_(layout), copies_(std::move(copies)), frozen_(frozen) {}

  [[nodiscard]] const update::ModelLayout& layout() const { return layout_; }
  /// Room on the host for the live tensors of a model or of an update.
  tensor::Buffer take_copy() { return copies_.take(layout_.live.bytes()); }
  [[nodiscard]] FrozenStore& frozen() const { return frozen_; }

 private:
  const update::ModelLayout& layout_;
  tensor::Pool copies_;
  FrozenStore& frozen_;
};

/// How many copies of the live tensors a trainer needs. roles/trainer/ring_member.hpp says what the first two
/// are for. With compression, the committer also keeps the model that the next encoded delta is added to.
inline std::size_t copies_for(const job::Job& job) {
  return job.compression == job::Compression::none ? 2 : 3;
}

}  // namespace fedring::uplink
