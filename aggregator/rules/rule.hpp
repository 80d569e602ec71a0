// An *aggregation rule* combines the same floats of every commit into one. The coordinator has planned the
// commits' weights, from their samples, staleness or norms, and they come with its Aggregate order.
#pragma once

#include <functional>

#include "update/slices.hpp"

namespace fedring::aggregator {

class AggregationRule {
 public:
  /// Returns a block's numbers in the order's term with that index. They are valid until the next call.
  using ReadTerm = std::function<tensor::In(std::size_t term, const update::Slice& block)>;

  virtual ~AggregationRule() = default;

  /// `block` is one that `blocks_of` gives, and has parameters or float buffers. `out` and the terms' numbers
  /// are of its wide type, unless they are masked words. Asked twice for a block, a rule must give the same
  /// result. One thread at a time asks.
  virtual void combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) = 0;
};

/// A block is small enough that every pass over it but the first finds it in the cache.
inline constexpr std::uint64_t block_bytes = std::uint64_t{32} << 10U;
static_assert(block_bytes % (update::chunk_numbers * sizeof(double)) == 0,
              "A block must not split a codec's chunk.");

inline std::vector<update::Slice> blocks_of(const update::Slice& slice) {
  std::vector<update::Slice> blocks;
  const std::uint64_t end = slice.offset + slice.bytes;
  for (update::Slice block = slice; block.offset < end; block.advance()) {
    block.bytes = std::min(block_bytes - block.offset % block_bytes, end - block.offset);
    blocks.push_back(block);
  }
  return blocks;
}

}  // namespace fedring::aggregator
