#include "roles/protocol/subscriptions.hpp"

namespace fedring::roles {

Subscriptions subscriptions_of_trainer(const job::Job& job, const job::TrainerId& id) {
  return Topics(job.name).notices(id, job::Tier::above(job, id).realm());
}

Subscriptions subscriptions_of_coordinator(const job::Job& job) {
  const Topics topics(job.name);
  return {topics.trainer_heartbeat(Topics::Party()), topics.aggregator_heartbeat(), topics.reports("+"),
          topics.stop(), topics.requests(Topics::Party())};
}

Subscriptions subscriptions_of_shard_worker(const job::Job& job) {
  return {Topics(job.name).aggregator_heartbeat()};
}

Subscriptions subscriptions_of_middle(const job::Tier& tier) {
  const Topics topics(tier.job().name);
  Subscriptions all = subscriptions_of_trainer(tier.job(), tier.id());
  all.push_back(topics.aggregator_heartbeat(tier.realm()));
  for (const auto& [realm, expected] : tier.realms()) {
    if (tier.serves({realm})) all.push_back(topics.trainer_heartbeat(Topics::Party(realm)));
  }
  for (const job::Tier& other : job::Tier::middles(tier.job())) {
    if (tier.serves(other.id())) all.push_back(topics.trainer_heartbeat(other.id()));
  }
  return all;
}

bool is_from_above(const Topics& topics, const job::Tier& middle, const std::string& topic) {
  if (topic.starts_with(topics.aggregator_heartbeat()))
    return topic != topics.aggregator_heartbeat(middle.realm());
  return topic == topics.inbox(middle.id()) || topic == topics.ending();
}

std::string topic_of_notice(const Topics& topics, const std::string& realm,
                            const std::optional<job::TrainerId>& trainer) {
  return trainer ? topics.inbox(*trainer) : topics.aggregator_heartbeat(realm);
}

}  // namespace fedring::roles
