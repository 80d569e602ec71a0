// Ticks often while there is activity, and rarely once there has been none for a second. Only the loop's
// thread may use it.
#pragma once

#include <utility>

#include "channels/runtime/loop.hpp"
#include "roles/protocol/basics.hpp"

namespace fedring::aggregator {

class Ticker {
 public:
  Ticker(channels::Loop& loop, job::Duration failure_timeout)
      : timer_(loop), slow_period_(roles::slow_tick_period(failure_timeout)) {}

  void start(channels::Callback tick) {
    tick_ = std::move(tick);
    schedule();
  }

  /// Goes back to frequent ticks.
  void note_activity() {
    active_at_ = channels::steady_time();
    if (is_idle_) schedule();
  }

 private:
  void schedule() {
    is_idle_ = channels::steady_time() - active_at_ > std::chrono::seconds(1);
    timer_.after(is_idle_ ? slow_period_ : roles::tick_period, [this] {
      schedule();
      tick_();
    });
  }

  channels::Timer timer_;
  job::Duration slow_period_;
  channels::Callback tick_;
  job::Duration active_at_ = channels::steady_time();
  bool is_idle_ = false;
};

}  // namespace fedring::aggregator
