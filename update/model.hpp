// One version of the global model, in two parts. The *live* tensors change from round to round, and lie end
// to end in one buffer on the host. The *frozen* tensors never change, so a model has only their digest.
#pragma once

#include "tensor/buffer.hpp"
#include "tensor/layout.hpp"

namespace fedring::update {

class ModelStore;

struct ModelLayout {
  ModelLayout() = default;
  /// Leaves out the local tensors.
  explicit ModelLayout(const std::vector<tensor::Spec>& specs);

  tensor::Layout live;  ///< Also an update's layout.
  tensor::Layout frozen;
};

/// How a model differs from the one whose hash is `base`.
struct EncodedDelta {
  tensor::Buffer encoded;      ///< What was added. It is empty if the uplink is not compressed.
  std::uint64_t base = 0;      ///< 0 if the model is known only as a whole.
  std::uint64_t fragment = 0;  ///< No other fragment differs.
};

struct Model {
  tensor::Buffer live;
  std::uint64_t frozen = 0;    ///< The digest of the frozen tensors, or 0 if there are none.
  EncodedDelta encoded_delta;  ///< The delta that made the live tensors, if they came as a delta.
  /// At the committer of a sharded site, where `live` has only that rank's shards. Otherwise null.
  std::shared_ptr<ModelStore> whole;
};

}  // namespace fedring::update
