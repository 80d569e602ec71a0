// How a model, its changes and its gradients lie in the buffers that a trainer moves. Any thread may read it.
#pragma once

#include <string_view>

#include "tensor/weights.hpp"

namespace fedring::trainer {

struct Formats {
  /// The entry of a gradient that has a number for each entry, which is above 0 if a batch reached that one.
  /// No tensor may have this name.
  static constexpr std::string_view reach = "__metadata__";

  explicit Formats(const std::vector<tensor::Spec>& specs);

  tensor::WeightsLayout weights;
  tensor::Layout change;    ///< Until it is reduced. It is then narrowed to the live layout.
  tensor::Layout gradient;  ///< The float parameters, in their wide types.
};

}  // namespace fedring::trainer
