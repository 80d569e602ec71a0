#include "aggregator/mail.hpp"

#include "roles/wire.hpp"

namespace fedring::aggregator {

using namespace roles::aggregator;

channels::Mqtt::Message message_for(const Notify& notify, const roles::Topics& topics,
                                    const std::string& realm) {
  return {notify.trainer ? topics.inbox(*notify.trainer) : topics.beacon(realm),
          roles::encode(notify.notice)};
}

Input input_from(const channels::Mqtt::Message& message, const roles::Topics& topics,
                 const std::string& realm) {
  message.require_live();
  if (message.topic == topics.beacon(realm)) {
    const auto notice = roles::decode<roles::Notice>(message.payload);
    if (const auto* beacon = std::get_if<roles::Beacon>(&notice)) return Sighted{*beacon};
    throw Garbled("expected a beacon");
  }
  if (message.topic.starts_with(topics.reports("")))
    return Relayed{roles::decode<roles::events::Relayed>(message.payload)};
  const auto presence = roles::decode<roles::Presence>(message.payload);
  if (message.topic != topics.presence(presence.id)) throw Garbled("it speaks for " + presence.id.text());
  return Heard{presence};
}

}  // namespace fedring::aggregator
