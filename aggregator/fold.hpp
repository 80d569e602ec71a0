// Makes the next model from the commits. It blocks, so it is not for the loop's thread.
#pragma once

#include <span>

#include "aggregator/staging.hpp"
#include "tensor/layout.hpp"

namespace fedring::aggregator {

struct WeightedChange {
  Staged change;
  double weight = 0;
};

struct Generations {
  tensor::Buffer model;
  /// The model's 16-bit parameters in fp32, so that changes too small to show in them still add up. It is
  /// updated in place, and made from `model` if it is empty.
  tensor::Buffer& master;
  tensor::Buffer next;
};

/// Fills `next`. A parameter moves by the weighted sum of the changes, taken in their order, times the
/// learning rate. A float buffer takes their mean, and an integer their maximum. There is at least one
/// change. Returns the hash of `next`.
std::uint64_t fold(const tensor::Layout& layout, const Generations& models,
                   std::span<const WeightedChange> changes, double learning_rate);

}  // namespace fedring::aggregator
