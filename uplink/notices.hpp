// Reads what an aggregator says through the broker, and refuses an aggregator that this process cannot work
// with.
#pragma once

#include "channels/mqtt/mqtt.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::uplink {

class Notices {
 public:
  explicit Notices(const channels::Network& network) : has_kit_(network.holder().has_value()) {}

  /// Throws ProtocolError for a malformed message. An aggregator is incompatible if it speaks another version
  /// of the protocol, or if only one of it and this process has a kit. That is an InputError, or only a
  /// ProtocolError once a compatible aggregator has been heard.
  roles::Notice read(const channels::Mqtt::Message& message);

 private:
  [[noreturn]] void refuse(const std::string& cause) const;

  bool has_kit_;
  bool has_heard_compatible_ = false;
};

}  // namespace fedring::uplink
