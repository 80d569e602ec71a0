// What the aggregator can say of a job: who is in it, who holds it up, and how it has ended.
#pragma once

#include "roles/aggregator/membership/expected_members.hpp"

namespace fedring::roles::aggregator {

/// The members of a ring that are still training, or if none is, the committer. A middle aggregator is
/// replaced by the names that it waits for itself.
std::vector<std::string> holding_up(const View& view, const ChannelManager& members);

/// The trainers of each realm, including the trainers below middle aggregators. `waiting_for` is left empty.
Roster roster_of(const job::Tier& tier, const ChannelManager& members, const ExpectedMembers& expected,
                 Time now);

/// Empty unless the `goodbye` says that the job is done or has failed. `finished` is the last finished round.
std::optional<Ending> ending_of(const job::Job& job, const AggregatorHeartbeat& goodbye, Round finished,
                                const Roster& roster);

}  // namespace fedring::roles::aggregator
