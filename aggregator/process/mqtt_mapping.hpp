// Between an aggregator's machine and the broker's messages.
#pragma once

#include "channels/mqtt/mqtt.hpp"
#include "roles/aggregator/io.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::aggregator {

/// `realm` is the aggregator's.
channels::Mqtt::Message message_for(roles::aggregator::Notify notify, const roles::Topics& topics,
                                    const std::string& realm, const channels::Network& network);

/// A presence, a report, a request to stop or an aggregator's own kind of beacon. Throws ProtocolError, also
/// if it speaks for somebody whose topic that is not.
roles::aggregator::Input input_from(const channels::Mqtt::Message& message, const roles::Topics& topics,
                                    const std::string& realm);

}  // namespace fedring::aggregator
