// An *aggregation rule* combines the same floats of every commit into one. The coordinator has planned the
// commits' weights, from their samples and staleness, and they come with its Aggregate order.
#pragma once

#include <functional>

#include "tensor/kernels.hpp"
#include "tensor/layout.hpp"

namespace fedring::aggregator {

class AggregationRule {
 public:
  /// Returns the numbers of the order's term with that index. They are valid until the next call.
  using ReadTerm = std::function<tensor::In(std::size_t term)>;

  virtual ~AggregationRule() = default;

  /// `block` is a part of one slice, and has parameters or float buffers. `out` and the terms' numbers are of
  /// its wide type. The result must depend only on the terms and their order, and any thread may ask for it.
  virtual void combine(const tensor::Section& block, const ReadTerm& read, tensor::Out out) const = 0;
};

}  // namespace fedring::aggregator
