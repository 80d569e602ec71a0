// A model's numbers, in two parts. The live part changes from round to round, and the frozen part does not.
#pragma once

#include "tensor/buffer.hpp"
#include "tensor/layout.hpp"

namespace fedring::tensor {

/// The frozen part. Its hash lets two processes see that neither need send it to the other.
struct Frozen {
  Buffer data;
  std::uint64_t hash = 0;  ///< 0 if there is no data.

  static Frozen of(const Buffer& data);
};

/// The encoded delta that was added to the model whose hash is `base`.
struct EncodedDelta {
  Buffer encoded;
  std::uint64_t base = 0;  ///< 0 if there is no encoded delta.
};

struct Weights {
  Buffer live;
  Frozen frozen;
  EncodedDelta encoded_delta;  ///< The delta that made the live part, if that came as a delta.
};

struct WeightsLayout {
  WeightsLayout() = default;
  /// Leaves out the local tensors.
  explicit WeightsLayout(const std::vector<Spec>& specs);

  Layout live;  ///< Also a commit's layout, with deltas for parameters and new values for integers.
  Layout frozen;
};

}  // namespace fedring::tensor
