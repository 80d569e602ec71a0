// Publishes a trainer's heartbeat through the broker.
#pragma once

#include "channels/mqtt/mqtt.hpp"
#include "roles/protocol/messages.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::uplink {

/// A heartbeat that asks for admission lists the model's tensors. Throws InputError if the broker cannot
/// carry that list.
void publish_heartbeat(channels::Mqtt& mqtt, const roles::Topics& topics,
                       const roles::TrainerHeartbeat& heartbeat);

}  // namespace fedring::uplink
