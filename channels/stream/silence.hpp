// Tells a connection that has gone silent from one that is only slow.
//
// A firewall, a NAT or a load balancer may stop forwarding a connection and keep its sockets open, so the
// kernel sees nothing wrong. Each end therefore sends heartbeats while it is idle, and gives up when no byte
// has come for a timeout.
#pragma once

#include <algorithm>
#include <utility>

#include "channels/runtime/loop.hpp"

namespace fedring::channels {

inline constexpr Duration longest_heartbeat_period = std::chrono::seconds(1);

inline Duration heartbeat_period(Duration timeout) { return std::min(timeout / 4, longest_heartbeat_period); }
inline Duration silence_check_period(Duration timeout) {
  return std::min<Duration>(timeout / 4, std::chrono::milliseconds(250));
}

/// The peer's job file may have a longer timeout than this one, so each heartbeat states its period.
inline Duration longest_silence(Duration timeout, Duration peers_period) {
  return std::max(timeout, 4 * std::min(peers_period, longest_heartbeat_period));
}

/// Measures a silence by adding up the periods between checks, so time in which this process did not run does
/// not count.
class Silence {
 public:
  /// Returns for how long `progress` has been the same.
  Duration check(std::uint64_t progress, Duration period) {
    return length_ = std::exchange(progress_, progress) == progress ? length_ + period : Duration{};
  }
  void reset() { length_ = {}; }

 private:
  std::uint64_t progress_ = 0;
  Duration length_{};
};

}  // namespace fedring::channels
