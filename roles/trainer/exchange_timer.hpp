// When a member that is still training takes part in a state exchange, within one view.
//
// An exchange ends when the last member sends its state, so a member that is training holds its state back,
// and the ring waits without traffic. The member still *polls* now and then, to hear whether its round is
// over.
//
// With a deadline, the ring has a *cutoff*: the time at which the ring reduces without the members that are
// still training. The committer works the cutoff out, and passes on the time left, since clocks differ.
#pragma once

#include <algorithm>

#include "roles/protocol/basics.hpp"

namespace fedring::roles::trainer {

class ExchangeTimer {
 public:
  explicit ExchangeTimer(std::size_t members) : members_(static_cast<Duration::rep>(members)) {}

  void note_sent(Time now) { sent_at_ = now; }
  /// An exchange is `quiet` if all members are training, and none waits for a cutoff or may want rows.
  void note_exchange(bool is_quiet, Time now) {
    quiet_since_ = is_quiet ? std::optional(quiet_since_.value_or(now)) : std::nullopt;
  }

  /// The committer's state may have waited long in the exchange, so the earliest cutoff is the truest.
  void note_time_left(Duration time_left, Time now) {
    cutoff_ = std::min(cutoff_.value_or(Time::max()), now + time_left);
  }
  void clear_cutoff() { cutoff_.reset(); }
  [[nodiscard]] bool is_overdue(Time now) const { return cutoff_ && now >= *cutoff_; }

  /// After the cutoff the ring waits for the first member to finish and not for the last, so all poll at each
  /// tick.
  [[nodiscard]] bool is_poll_due(Time now) const {
    if (is_overdue(now) && now >= sent_at_ + tick_period) return true;
    return now >= sent_at_ + poll_period();
  }

 private:
  // Each member hears from all, so a larger ring polls more rarely. So does a ring that has long been quiet.
  [[nodiscard]] Duration poll_period() const {
    const Duration shortest = std::chrono::milliseconds(25) * std::max<Duration::rep>(members_, 10);
    const Duration quiet = sent_at_ - quiet_since_.value_or(sent_at_);
    return std::max(shortest, std::min<Duration>(quiet / 4, std::chrono::seconds(1)));
  }

  Duration::rep members_;
  Time sent_at_{};
  std::optional<Time> quiet_since_;
  std::optional<Time> cutoff_;
};

}  // namespace fedring::roles::trainer
