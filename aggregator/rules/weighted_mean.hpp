// The rule of FedAvg and FedBuff: the sum of the commits, each times its weight.
#pragma once

#include "aggregator/rules/rule.hpp"
#include "roles/protocol/shard_messages.hpp"

namespace fedring::aggregator {

class WeightedMean final : public AggregationRule {
 public:
  /// There is at least one term.
  explicit WeightedMean(std::vector<roles::Aggregate::Term> terms) : terms_(std::move(terms)) {}

  void combine(const update::Slice& block, const ReadTerm& read, tensor::Out out) override;

 private:
  std::vector<roles::Aggregate::Term> terms_;
};

}  // namespace fedring::aggregator
