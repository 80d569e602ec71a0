// A presence as a message for the broker.
#pragma once

#include "channels/mqtt.hpp"
#include "roles/messages.hpp"
#include "roles/topics.hpp"

namespace fedring::uplink {

/// A presence that asks for admission lists the model's tensors. Throws InputError if the broker cannot carry
/// that.
void publish_presence(channels::Mqtt& mqtt, const roles::Topics& topics, const roles::Presence& presence);

}  // namespace fedring::uplink
