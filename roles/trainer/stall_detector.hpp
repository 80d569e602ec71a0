// Finds a trainer whose training loop or whose disk is stuck. The trainer's heartbeats come from another
// thread, so the aggregator would wait for a stuck trainer for ever.
#pragma once

#include <fmt/core.h>

#include <utility>

#include "roles/protocol/basics.hpp"

namespace fedring::roles::trainer {

class StallDetector {
 public:
  StallDetector(const job::Job& job, Time now)
      : timeout_(job.stall_timeout), longest_tick_(heartbeat_period(job.failure_timeout)), ticked_at_(now) {}

  /// The user's thread has got further.
  void note_progress() { waited_for_user_ = {}; }

  /// Returns why the trainer is to fail, once it has waited too long for the user's thread or for the disk.
  std::optional<std::string> tick(bool awaits_user, bool awaits_disk, Time now) {
    // A long gap between ticks means that the whole process was frozen, which is not the loop's fault.
    const Duration elapsed = std::min(now - std::exchange(ticked_at_, now), longest_tick_);
    if (awaits_user) waited_for_user_ += elapsed;
    waited_for_disk_ = awaits_disk ? waited_for_disk_ + elapsed : Duration{};

    const double seconds = job::in_seconds(timeout_);
    if (waited_for_user_ > timeout_)
      return fmt::format("its training loop finished no batch in {:g} s (stall_timeout_s)", seconds);
    if (waited_for_disk_ > timeout_)
      return fmt::format("its disk did not read or write its saved state in {:g} s (stall_timeout_s)",
                         seconds);
    return std::nullopt;
  }

 private:
  Duration timeout_;
  Duration longest_tick_;
  Time ticked_at_;
  Duration waited_for_user_{};
  Duration waited_for_disk_{};
};

}  // namespace fedring::roles::trainer
