#include "uplink/heartbeat.hpp"

#include <fmt/core.h>

#include "roles/protocol/wire.hpp"

namespace fedring::uplink {

void publish_heartbeat(channels::Mqtt& mqtt, const roles::Topics& topics,
                       const roles::TrainerHeartbeat& heartbeat) {
  const channels::Mqtt::Message message{topics.trainer_heartbeat(heartbeat.id), roles::encode(heartbeat)};
  if (const auto excess = mqtt.excess_of(message); excess && heartbeat.tensors) {
    throw InputError(fmt::format("{} cannot join, as the list of its model's {} tensors is too large: {}",
                                 heartbeat.id.text(), heartbeat.tensors->size(), *excess));
  }
  mqtt.publish(message);
}

}  // namespace fedring::uplink
