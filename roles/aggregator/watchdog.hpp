// The aggregator's limits on waiting, which keep a job from hanging for ever.
#pragma once

#include <algorithm>

#include "job/tier.hpp"
#include "roles/protocol/basics.hpp"

namespace fedring::roles::aggregator {

/// The limit for work that sends no sign of progress, such as a shard's work or a first download.
inline Duration longest_wait(const job::Job& job) { return std::max(job.stall_timeout, job.abandon_timeout); }

/// Fetching the initial weights and the closing round have neither a deadline nor a target. Even there, a
/// straggler must not hold up for ever a job that is meant to do without stragglers.
inline bool gives_up_on_straggler(const job::Tier& tier, Duration waited) {
  const bool does_without_stragglers = tier.role().deadline || tier.role().target;
  return does_without_stragglers && waited > longest_wait(tier.job());
}

/// Measures for how long the job has lacked a quorum, and for how long it has waited for the shards.
class Watchdog {
 public:
  explicit Watchdog(Time now) : had_quorum_at_(now), shards_done_at_(now) {}

  void note_quorum(Time now) { had_quorum_at_ = now; }
  void note_shards_done(Time now) { shards_done_at_ = now; }

  /// This process did not run for the time `frozen`, which does not count as waiting.
  void discount(Duration frozen) {
    had_quorum_at_ += frozen;
    shards_done_at_ += frozen;
  }

  [[nodiscard]] Duration without_quorum(Time now) const { return now - had_quorum_at_; }
  [[nodiscard]] Duration waiting_for_shards(Time now) const { return now - shards_done_at_; }

 private:
  Time had_quorum_at_;
  Time shards_done_at_;
};

}  // namespace fedring::roles::aggregator
