// Between an aggregator's machine and the broker's messages.
#pragma once

#include "channels/mqtt.hpp"
#include "roles/aggregator_io.hpp"
#include "roles/topics.hpp"

namespace fedring::aggregator {

/// `realm` is the aggregator's.
channels::Mqtt::Message message_for(const roles::aggregator::Notify& notify, const roles::Topics& topics,
                                    const std::string& realm);

/// A presence, a report or an aggregator's own kind of beacon. Throws Garbled.
roles::aggregator::Input input_from(const channels::Mqtt::Message& message, const roles::Topics& topics,
                                    const std::string& realm);

}  // namespace fedring::aggregator
