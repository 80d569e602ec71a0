// A model's numbers, in two parts. The live part changes from round to round, and the frozen part does not.
#pragma once

#include "tensor/buffer.hpp"
#include "tensor/layout.hpp"

namespace fedring::tensor {

/// The hash lets two processes see that one need not send it to the other.
struct Frozen {
  Buffer data;
  std::uint64_t hash = 0;  ///< 0 if there is no data.

  static Frozen of(const Buffer& data);
};

/// The code of what was added to the model with that hash.
struct EncodedDelta {
  Buffer encoded;
  std::uint64_t base = 0;  ///< 0 if there is no code.
};

struct Weights {
  Buffer live;
  Frozen frozen;
  EncodedDelta encoded_delta;  ///< That made the live part, if it came that way.
};

struct WeightsLayout {
  WeightsLayout() = default;
  /// Leaves out the local tensors.
  explicit WeightsLayout(const std::vector<Spec>& specs);

  Layout live;  ///< Also that of a commit, which has changes for parameters and new values for integers.
  Layout frozen;
};

}  // namespace fedring::tensor
