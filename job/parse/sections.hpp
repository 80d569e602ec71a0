// The parts of the job parser, one for each section of the file. Each notes its problems in the Document and
// carries on.
#pragma once

#include "job/parse/node.hpp"
#include "job/tier.hpp"

namespace fedring::job {

inline constexpr double longest_wait_s = 30 * 24 * 3600;
inline constexpr std::size_t most_realms = 4096;
inline constexpr std::size_t most_roles = 256;

/// Parses "roles", "channels" and "privacy".
void parse_topology(const Node& root, Job& job);

/// Parses "model", "data" and "training". The roles decide which of these sections are needed.
void parse_workload(const Node& root, Job& job);

/// Parses "params", and checks that what is to be evaluated can be. All other sections come first.
void parse_study(const Node& root, Job& job);
BestRule parse_best(const Node& node);

/// `Optimizer` is one of the variants in job/optimizers.hpp.
template <class Optimizer>
Optimizer parse_optimizer(const Node& node);

AggregatorRole parse_aggregator(const Node& node);
/// Checks an aggregator's keys against the rest of the job, once all roles and channels are parsed.
void check_aggregator(const Node& node, const Tier& tier);
/// The default of the root aggregator's max_staleness.
std::uint64_t usual_staleness(const Tier& root);

/// `aggregator` is the root's role. The roles and the uplinks come first.
void parse_privacy(const Node& privacy, const Node& aggregator, Job& job);

void parse_ring(const Node& channel, TrainerRole& role);

/// Parses all of the job's uplinks. `waits_for_all` is whether a round waits for all committers.
void parse_uplinks(const std::vector<Node>& channels, bool waits_for_all, Job& job);

std::optional<Streaming> parse_streaming(const Node& key);
/// Complains at `node` of each setting of the whole job that its streaming does not go with.
void check_streaming(const Node& node, const Job& job);

}  // namespace fedring::job
