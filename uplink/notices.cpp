#include "uplink/notices.hpp"

#include "roles/protocol/wire.hpp"

namespace fedring::uplink {

roles::Notice Notices::read(const channels::Mqtt::Message& message) {
  try {
    auto notice = roles::decode<roles::Notice>(message.payload);
    if (!std::holds_alternative<roles::Ending>(notice)) message.require_live();
    const auto* heartbeat = std::get_if<roles::AggregatorHeartbeat>(&notice);
    if (heartbeat == nullptr || heartbeat->state != roles::AggregatorHeartbeat::State::serving) return notice;
    if (heartbeat->tls && !has_kit_) refuse("it takes only TLS; give this process its kit with --kit");
    if (!heartbeat->tls && has_kit_)
      refuse("it has no kit, and this process has one; give it its own with --kit");
    has_heard_compatible_ = true;
    return notice;
  } catch (const roles::OtherProtocol& other) {
    message.require_live();
    refuse(std::string(other.what()) + "; run the same release of fedring everywhere");
  }
}

void Notices::refuse(const std::string& cause) const {
  if (has_heard_compatible_) throw ProtocolError(cause);
  throw InputError("cannot work with the aggregator: " + cause);
}

}  // namespace fedring::uplink
