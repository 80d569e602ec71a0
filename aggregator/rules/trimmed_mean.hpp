// For each number, the plain mean of the commits' values without the lowest and the highest few. The median
// is the case that leaves one or two values. Claimed counts of samples play no part.
#pragma once

#include "aggregator/rules/rule.hpp"

namespace fedring::aggregator {

class TrimmedMean final : public AggregationRule {
 public:
  /// `trimmed` values are dropped at each end, and must leave at least one of the `terms`.
  TrimmedMean(std::size_t terms, std::size_t trimmed);

  void combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) override;

 private:
  std::size_t terms_;
  std::size_t trimmed_;
  std::vector<std::pair<std::size_t, std::size_t>> network_;  // Ordering these pairs in turn sorts the terms.
  std::vector<std::byte> rows_;                               // One block of each term.
};

}  // namespace fedring::aggregator
