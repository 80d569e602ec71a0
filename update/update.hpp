// The tensors that a trainer's machine holds handles on, apart from models and rows.
// roles/protocol/handles.hpp has the handles.
#pragma once

#include <functional>

#include "table/rows.hpp"
#include "tensor/device.hpp"

namespace fedring::update {

class Store;

/// Which ranges of an update have been filled, while a backward pass still makes the rest. Only the
/// protocol's thread may use it.
class Filling {
 public:
  using Watcher = std::function<void(std::uint64_t offset, std::uint64_t bytes)>;

  /// The range must not end inside a slice, unless everything before the range is filled.
  void fill(std::uint64_t offset, std::uint64_t bytes) {
    filled_.emplace_back(offset, bytes);
    if (watcher_) watcher_(offset, bytes);
  }

  /// Tells `watcher` of every range that has been filled and that will be. It replaces the last watcher.
  void watch(Watcher watcher) {
    watcher_ = std::move(watcher);
    for (const auto& [offset, bytes] : filled_) watcher_(offset, bytes);
  }

 private:
  std::vector<std::pair<std::uint64_t, std::uint64_t>> filled_;
  Watcher watcher_;
};

/// What a trainer, a ring or a middle aggregator adds to a round, or a trainer's initial weights.
struct Update {
  /// In the live layout, on the host. It has deltas or gradients for parameters, and new values for integers.
  /// tensor/elements.hpp says what it has for float buffers.
  tensor::Buffer values;
  tensor::Buffer encoded;  ///< What a stage has made of `values`. If it is empty, `values` are sent.
  std::shared_ptr<const table::Bundle> rows;  ///< Null if the model has no tables.
  std::shared_ptr<Filling> filling;           ///< Null if all `values` are there.
  /// At the committer of a sharded site, where `values` has only that rank's shards. Otherwise null.
  std::shared_ptr<Store> whole;
};

/// A member's gradient for a step of its ring, or the ring's mean. It is on the tensors' device.
struct Gradient {
  tensor::Buffer buckets;
  tensor::Marker ready;  ///< On a GPU, `buckets` may be read only once this marker has been passed.
  std::shared_ptr<const table::Bundle> rows;  ///< Set if the gradient is complete and the model has tables.
};

/// What a stage has left out of a ring's commits so far.
struct Residual {
  tensor::Buffer values;
};

/// A training program's state. The first part is what the members of a ring share.
struct StateParts {
  std::vector<tensor::Buffer> parts;
};

}  // namespace fedring::update
