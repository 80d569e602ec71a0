// Makes the next model from the commits. It blocks, so it is not for the loop's thread.
#pragma once

#include <span>

#include "aggregator/staging.hpp"

namespace fedring::aggregator {

struct WeightedChange {
  Staged change;
  float weight = 0;
};

/// Fills `next` with `model` plus the weighted changes, of which there is at least one, summed in their
/// order. Returns the hash of `next`.
std::uint64_t fold(const tensor::Buffer& model, std::span<const WeightedChange> changes,
                   const tensor::Buffer& next);

}  // namespace fedring::aggregator
