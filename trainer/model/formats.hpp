// How a model, its changes and its gradients lie in the buffers that a trainer moves. Any thread may read it.
#pragma once

#include <string_view>

#include "job/job.hpp"
#include "tensor/weights.hpp"

namespace fedring::trainer {

struct Formats {
  /// The entry of a gradient that has a number for each entry, which is above 0 if a batch reached that one.
  /// No tensor may have this name.
  static constexpr std::string_view reach = "__metadata__";

  Formats(const std::vector<tensor::Spec>& specs, const job::RingSettings& ring);

  tensor::WeightsLayout weights;
  tensor::Layout delta;     ///< Until it is reduced. It is then narrowed to the live layout.
  tensor::Layout gradient;  ///< The float parameters, in the types that the ring carries.
  std::vector<tensor::Section> delta_buckets;   ///< Without the integer arrays.
  std::vector<tensor::Section> integer_arrays;  ///< Of a change.
  std::vector<tensor::Section> gradient_buckets;
};

}  // namespace fedring::trainer
