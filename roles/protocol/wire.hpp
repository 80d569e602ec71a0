// Encodes and decodes messages. All travel as JSON, apart from the members' states in a state exchange. Any
// thread may call these functions.
#pragma once

#include <string>
#include <string_view>

#include "diagnostics/error.hpp"
#include "roles/monitoring/dashboard.hpp"
#include "roles/monitoring/history.hpp"
#include "roles/protocol/shard_messages.hpp"
#include "roles/protocol/state_exchange.hpp"

namespace fedring::roles {

/// A message through the broker is of another version of the protocol.
class OtherProtocol : public ProtocolError {
 public:
  using ProtocolError::ProtocolError;
};

/// `Message` is TrainerHeartbeat, Notice, Upstream, Downstream, Order, ShardReport, StopRequest,
/// Request, SiteStatus, events::Relayed, Dashboard or History.
template <class Message>
std::string encode(const Message& message);

/// Throws ProtocolError. The message that is returned has been checked, and is safe to hand to a machine.
template <class Message>
Message decode(std::string_view text);

// Every member reads every member's state, several times in a round or a step. So states are packed.
template <>
std::string encode(const MemberState& message);
template <>
MemberState decode(std::string_view text);

}  // namespace fedring::roles
