// Ticks briskly while things happen, and rarely once nothing has for a second. Only the loop's thread may
// call it.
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
    wind();
  }

  /// Something has happened.
  void stir() {
    stirred_at_ = channels::steady_time();
    if (resting_) wind();
  }

 private:
  void wind() {
    resting_ = channels::steady_time() - stirred_at_ > std::chrono::seconds(1);
    timer_.after(resting_ ? slow_period_ : roles::tick_period, [this] {
      wind();
      tick_();
    });
  }

  channels::Timer timer_;
  job::Duration slow_period_;
  channels::Callback tick_;
  job::Duration stirred_at_ = channels::steady_time();
  bool resting_ = false;
};

}  // namespace fedring::aggregator
