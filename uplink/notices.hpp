// Reads what an aggregator says through the broker, and refuses one that this process cannot work with.
#pragma once

#include "channels/mqtt/mqtt.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::uplink {

class Notices {
 public:
  explicit Notices(const channels::Network& network) : has_kit_(network.holder().has_value()) {}

  /// Throws ProtocolError. An aggregator of another protocol, or that differs in having a kit, is an
  /// InputError, unless one that fits has been heard.
  roles::Notice read(const channels::Mqtt::Message& message);

 private:
  [[noreturn]] void refuse(const std::string& cause) const;

  bool has_kit_;
  bool has_heard_one_ = false;
};

}  // namespace fedring::uplink
