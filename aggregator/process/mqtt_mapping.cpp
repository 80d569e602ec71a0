#include "aggregator/process/mqtt_mapping.hpp"

#include "roles/protocol/subscriptions.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::aggregator {
namespace {

namespace events = roles::events;
using namespace roles::aggregator;

std::vector<job::TrainerId> named_in(const events::ViewChange& change) {
  std::vector<job::TrainerId> ids = change.members;
  if (change.committer) ids.push_back(*change.committer);
  return ids;
}

std::vector<job::TrainerId> named_in(const auto& event) { return {event.trainer}; }

Relayed report_from(std::string realm, const std::string& text) {
  std::ranges::replace(realm, ':', '/');
  const auto is_own = [&](const auto& event) {
    const auto within = [&](const job::TrainerId& id) { return job::is_within(id.realm, realm); };
    return job::is_within(event.realm, realm) && std::ranges::all_of(named_in(event), within);
  };
  Relayed report{roles::decode<events::Relayed>(text)};
  if (realm.empty() || !std::visit(is_own, report.event)) throw ProtocolError("it speaks for another realm");
  return report;
}

}  // namespace

channels::Mqtt::Message message_for(Notify notify, const roles::Topics& topics, const std::string& realm,
                                    const channels::Network& network) {
  if (auto* heartbeat = std::get_if<roles::AggregatorHeartbeat>(&notify.notice))
    heartbeat->tls = network.holder().has_value();
  return {roles::topic_of_notice(topics, realm, notify.trainer), roles::encode(notify.notice)};
}

Input input_from(const channels::Mqtt::Message& message, const roles::Topics& topics,
                 const std::string& realm) {
  message.require_live();
  if (message.topic == topics.aggregator_heartbeat(realm)) {
    const auto notice = roles::decode<roles::Notice>(message.payload);
    if (const auto* heartbeat = std::get_if<roles::AggregatorHeartbeat>(&notice))
      return AggregatorHeard{*heartbeat};
    throw ProtocolError("expected an aggregator's heartbeat");
  }
  if (message.topic == topics.stop()) return roles::decode<roles::StopRequest>(message.payload);
  if (const auto sender = topics.requester_on(message.topic))
    return Asked{*sender, roles::decode<roles::Request>(message.payload)};
  if (message.topic.starts_with(topics.reports("")))
    return report_from(message.topic.substr(topics.reports("").size()), message.payload);
  const auto heartbeat = roles::decode<roles::TrainerHeartbeat>(message.payload);
  if (message.topic != topics.trainer_heartbeat(heartbeat.id))
    throw ProtocolError("it speaks for " + heartbeat.id.text());
  return TrainerHeard{heartbeat};
}

}  // namespace fedring::aggregator
