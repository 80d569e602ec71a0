#include "uplink/notices.hpp"

#include "roles/wire.hpp"

namespace fedring::uplink {

roles::Notice Notices::read(const channels::Mqtt::Message& message) {
  try {
    auto notice = roles::decode<roles::Notice>(message.payload);
    if (!std::holds_alternative<roles::Ending>(notice)) message.require_live();
    const auto* beacon = std::get_if<roles::Beacon>(&notice);
    if (beacon == nullptr || beacon->state != roles::Beacon::State::serving) return notice;
    if (beacon->tls && !has_kit_) refuse("it takes only TLS; give this process its kit with --kit");
    if (!beacon->tls && has_kit_)
      refuse("it has no kit, and this process has one; give it its own with --kit");
    has_heard_one_ = true;
    return notice;
  } catch (const roles::OtherProtocol& other) {
    message.require_live();
    refuse(std::string(other.what()) + "; run the same release of fedring everywhere");
  }
}

void Notices::refuse(const std::string& cause) const {
  if (has_heard_one_) throw Garbled(cause);
  throw InputError("cannot work with the aggregator: " + cause);
}

}  // namespace fedring::uplink
