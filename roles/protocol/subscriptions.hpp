// Which topics each kind of process subscribes to, and on which topic an aggregator's notice goes.
#pragma once

#include "job/tier.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::roles {

using Subscriptions = std::vector<std::string>;

Subscriptions subscriptions_of_trainer(const job::Job& job, const job::TrainerId& id);
Subscriptions subscriptions_of_coordinator(const job::Job& job);
Subscriptions subscriptions_of_shard_worker(const job::Job& job);
Subscriptions subscriptions_of_middle(const job::Tier& tier);

/// Whether a middle aggregator hears this topic as a trainer of its parent. All other topics are for its own
/// aggregator's machine.
bool is_from_above(const Topics& topics, const job::Tier& middle, const std::string& topic);

/// The topic on which the aggregator of `realm` sends a notice to `trainer`, or to all if that is empty.
std::string topic_of_notice(const Topics& topics, const std::string& realm,
                            const std::optional<job::TrainerId>& trainer);

}  // namespace fedring::roles
