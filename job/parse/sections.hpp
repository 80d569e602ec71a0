// The parts of the job parser.
#pragma once

#include "job/parse/node.hpp"
#include "job/tier.hpp"

namespace fedring::job {

inline constexpr double longest_wait_s = 30 * 24 * 3600;
inline constexpr std::size_t most_realms = 4096;

/// "roles" and "channels".
void parse_topology(const Node& root, Job& job);

/// "model", "data" and "training". The roles decide which of them are needed.
void parse_workload(const Node& root, Job& job);

/// One of the variants in optimizers.hpp.
template <class Optimizer>
Optimizer parse_optimizer(const Node& node);

AggregatorRole parse_aggregator(const Node& node);
/// What an aggregator's keys mean for the rest of the job, once that is known.
void check_aggregator(const Node& node, const Tier& tier);
/// For the root, unless the job says otherwise.
std::uint64_t usual_staleness(const Tier& root);

void parse_ring(const Node& channel, TrainerRole& role);

/// All of the job's uplinks, once it is known whether a round waits for all committers.
void parse_uplinks(const std::vector<Node>& channels, bool waits_for_all, Job& job);

}  // namespace fedring::job
