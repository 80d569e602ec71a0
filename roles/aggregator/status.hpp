// What the aggregator can say of a job: who is in it, who holds it up, and how it has ended.
#pragma once

#include "roles/aggregator/membership/expected_members.hpp"
#include "roles/aggregator/rounds/run_state.hpp"

namespace fedring::roles::aggregator {

/// The members of a ring that are still training, or if none is, the committer. A middle aggregator is
/// replaced by the names that it waits for itself.
std::vector<std::string> holding_up(const View& view, const ChannelManager& members);

/// The trainers of each realm, including the trainers below middle aggregators. `waiting_for` is left empty.
Roster roster_of(const job::Tier& tier, const ChannelManager& members, const ExpectedMembers& expected,
                 Time now);

/// Empty unless the `goodbye` says that the job is done or has failed. `finished` is the last finished round.
std::optional<Ending> ending_of(const job::Job& job, const AggregatorHeartbeat& goodbye, const RunState& run,
                                const Roster& roster);

/// Why a job that has not failed is over. `is_as_resumed` is true if this incarnation has finished no round.
std::string cause_of_end(const RunState& run, bool is_as_resumed);

}  // namespace fedring::roles::aggregator
