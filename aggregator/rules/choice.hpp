// Puts together the rule that a job's settings call for.
#pragma once

#include "aggregator/rules/rule.hpp"
#include "aggregator/shard/shard_id.hpp"
#include "aggregator/shard/shard_layout.hpp"

namespace fedring::aggregator {

/// `layout` must outlive the rule.
std::shared_ptr<AggregationRule> rule_for(const roles::Aggregate& order, const ShardId& shard,
                                          const ShardLayout& layout);

}  // namespace fedring::aggregator
