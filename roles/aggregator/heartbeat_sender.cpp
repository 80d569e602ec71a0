#include "roles/aggregator/heartbeat_sender.hpp"

#include <algorithm>
#include <cassert>

namespace fedring::roles::aggregator {

AggregatorHeartbeat HeartbeatSender::will() const {
  return {.incarnation = heartbeat_.incarnation,
          .run = heartbeat_.run,
          .state = AggregatorHeartbeat::State::gone,
          .failure_timeout = heartbeat_.failure_timeout};
}

void HeartbeatSender::broadcast(bool has_all_shards, Time now) {
  constexpr Duration period_for_missing_shards = std::chrono::milliseconds(100);
  const Duration period = heartbeat_period(heartbeat_.failure_timeout);
  due_ = now + (has_all_shards ? period : std::min(period, period_for_missing_shards));
  actions_.emplace_back(Notify{std::nullopt, heartbeat_});
}

void HeartbeatSender::say_goodbye(AggregatorHeartbeat::State state, const std::string& cause) {
  assert(state != AggregatorHeartbeat::State::serving);
  heartbeat_.state = state;
  heartbeat_.cause = cause;
  actions_.emplace_back(Notify{std::nullopt, heartbeat_});
}

// Within one run, a restart supersedes the process that it replaces. A second, separate run must not disturb
// the first run. A middle aggregator has no run of its own, and begins a new incarnation when the root starts
// afresh. A late heartbeat of the old incarnation then names another run, and must not end the new one.
HeartbeatSender::Sender HeartbeatSender::sender_of(const AggregatorHeartbeat& other) const {
  if (other.state != AggregatorHeartbeat::State::serving || other.realm != heartbeat_.realm)
    return Sender::unrelated;
  if (other.incarnation == heartbeat_.incarnation) return Sender::self;
  const bool is_newer = other.incarnation > heartbeat_.incarnation;
  const bool is_separate_run = heartbeat_.realm.empty() && other.run != heartbeat_.run;
  const bool wins = is_separate_run ? !is_newer : is_newer;
  return wins ? Sender::stronger_rival : Sender::weaker_rival;
}

}  // namespace fedring::roles::aggregator
