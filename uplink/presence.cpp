#include "uplink/presence.hpp"

#include <fmt/core.h>

#include "roles/wire.hpp"

namespace fedring::uplink {

void publish_presence(channels::Mqtt& mqtt, const roles::Topics& topics, const roles::Presence& presence) {
  const channels::Mqtt::Message message{topics.presence(presence.id), roles::encode(presence)};
  if (const auto excess = mqtt.excess_of(message); excess && presence.tensors) {
    throw InputError(fmt::format("{} cannot join, as the list of its model's {} tensors is too large: {}",
                                 presence.id.text(), presence.tensors->size(), *excess));
  }
  mqtt.publish(message);
}

}  // namespace fedring::uplink
