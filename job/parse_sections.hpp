// The parts of the job parser.
#pragma once

#include "job/job.hpp"
#include "job/node.hpp"

namespace fedring::job {

inline constexpr double longest_wait_s = 30 * 24 * 3600;
inline constexpr Range learning_rates{0, 1e6, Range::End::excluded};

/// "roles" and "channels".
void parse_topology(const Node& root, Job& job);

/// "model", "data" and "training". The roles decide which of them are needed.
void parse_workload(const Node& root, Job& job);

void parse_ring(const Node& channel, TrainerRole& role);

/// All of the job's uplinks, once its roles and rings are known. It has `backups` if its target is below the
/// number of committers.
void parse_uplinks(const std::vector<Node>& channels, bool backups, Job& job);

}  // namespace fedring::job
