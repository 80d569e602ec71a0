// Tracks which aggregator a trainer follows, whether that aggregator is still there, and whether the job is
// over.
//
// A trainer *follows* one incarnation of its aggregator, which is the root or a middle aggregator. The
// trainer hears the root's heartbeats in any case, since only the root says when the job has ended.
#pragma once

#include "job/tier.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::roles::trainer {

class AggregatorTracker {
 public:
  AggregatorTracker(const job::Job& job, TrainerId self, Time now);

  /// The heartbeat by which the trainer began to follow. Its incarnation is none while the trainer follows
  /// nobody.
  [[nodiscard]] const AggregatorHeartbeat& followed() const { return followed_; }
  /// Whether the heartbeat is from an aggregator at this trainer's place in the job.
  [[nodiscard]] bool is_parent(const AggregatorHeartbeat& heartbeat) const {
    return heartbeat.realm == realm_;
  }
  /// Whether to follow the heartbeat's sender instead. `own_run` is the run of this trainer's model, if the
  /// trainer has a model.
  [[nodiscard]] bool is_superseded_by(const AggregatorHeartbeat& heartbeat, RunId own_run, Time now) const;
  /// Why this trainer cannot work with that aggregator, if it cannot.
  [[nodiscard]] std::optional<Exit> disagreement_with(const AggregatorHeartbeat& heartbeat) const;
  void follow(const AggregatorHeartbeat& heartbeat) { followed_ = heartbeat; }

  /// Call this for every aggregator's heartbeat, after any call of `follow` for that heartbeat.
  void hear(const AggregatorHeartbeat& heartbeat, Time now);
  /// The aggregator has spoken on the uplink.
  void note_alive(Time now) { heard_at_ = now; }
  /// Returns a line for the log if the trainer is to wait for the job to be resumed.
  std::optional<Log> hear(const Ending& ending, Time now);
  /// This process did not run for the time `frozen`, which does not count as silence.
  void discount(Duration frozen) { heard_at_ += frozen; }

  [[nodiscard]] bool is_silent(Time now) const { return now - heard_at_ > failure_timeout_ + reconnect_time; }
  /// The exit of a trainer that has waited long enough for what is `missing`, or whose job has long ended.
  [[nodiscard]] std::optional<Exit> reason_to_give_up(const char* missing, Time now) const;
  /// The followed aggregator judges silence by its own job file, which may be stricter than this trainer's.
  [[nodiscard]] Duration failure_timeout() const {
    return followed_.incarnation ? followed_.failure_timeout : failure_timeout_;
  }

 private:
  [[nodiscard]] bool awaits_resume() const;

  const job::Settings settings_;
  const std::uint64_t rounds_;
  const Duration failure_timeout_;
  const Duration abandon_timeout_;
  const TrainerId self_;
  const std::string realm_;  // The realm of the trainer's aggregator.

  AggregatorHeartbeat followed_{.state = AggregatorHeartbeat::State::gone};
  Time heard_at_;
  std::optional<Ending> ending_;  // Of this job, unless the root has been heard since.
  Time ending_heard_at_{};
};

}  // namespace fedring::roles::trainer
