// Maps the notices of an aggregator's machine to MQTT messages, and MQTT messages to that machine's inputs.
#pragma once

#include "channels/mqtt/mqtt.hpp"
#include "roles/aggregator/io.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::aggregator {

// In both functions, `realm` is the aggregator's own, which is empty for the root.

channels::Mqtt::Message message_for(roles::aggregator::Notify notify, const roles::Topics& topics,
                                    const std::string& realm, const channels::Network& network);

/// The message is a trainer's heartbeat, a middle aggregator's report, a site's request, a request to stop,
/// or a heartbeat on this aggregator's own topic. Throws ProtocolError if the message is malformed, or speaks
/// for somebody other than the owner of its topic.
roles::aggregator::Input input_from(const channels::Mqtt::Message& message, const roles::Topics& topics,
                                    const std::string& realm);

}  // namespace fedring::aggregator
