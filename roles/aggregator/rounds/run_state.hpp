// How far a run has come: the newest model and the best, the last round, and what has been logged. The root
// writes this state into each checkpoint, and starts from it after a restart.
//
// After the last round comes a *closing* one, in which trainers only evaluate the final model.
#pragma once

#include "roles/aggregator/rounds/best_model.hpp"
#include "roles/aggregator/rounds/idle_round_guard.hpp"
#include "roles/aggregator/rounds/participation.hpp"

namespace fedring::roles::aggregator {

class RunState {
 public:
  /// `evaluated` is the last round whose evaluation is in the event log, if any. `stop_after` is the round
  /// that an operator has made the last, if any. The tier's job must outlive this object.
  RunState(const job::Tier& tier, RunId run, const std::optional<Progress>& resumed,
           std::optional<Round> evaluated, std::optional<Round> stop_after, job::Spending spent);

  /// Of the open round, or if none is open, of the round that opens next.
  [[nodiscard]] const BaseVersion& base_version() const { return base_version_; }
  [[nodiscard]] Round round() const { return base_version_.round; }
  [[nodiscard]] bool is_closing() const { return base_version_.closing; }
  /// Of the model that the open round began with.
  [[nodiscard]] std::uint64_t first_hash() const { return evaluated_hash_; }
  [[nodiscard]] std::uint64_t frozen_hash() const { return frozen_hash_; }
  /// How many rounds have changed the model, which is the step count of the server optimiser.
  [[nodiscard]] std::uint64_t aggregations() const { return aggregations_; }
  /// Whether the open round's deltas, or with streaming any of its fragments, have gone into the model.
  [[nodiscard]] bool has_trained_in_round() const { return has_trained_in_round_; }
  [[nodiscard]] std::optional<Round> stop_after() const { return stop_after_; }
  [[nodiscard]] std::optional<events::StoppedBy> stopped_by() const {
    return stop_after_ ? std::optional(stopped_by_) : std::nullopt;
  }
  /// Whether the job has no rounds, so that its closing round is all that it is for.
  [[nodiscard]] bool only_evaluates() const { return rounds_ == 0; }
  [[nodiscard]] bool has_evaluated() const { return evaluated_.has_value(); }
  [[nodiscard]] const LastEval& last_eval() const { return last_eval_; }
  [[nodiscard]] const BestModelTracker& best() const { return best_; }
  [[nodiscard]] bool is_last(Round round) const { return round.value == rounds_ || round == stop_after_; }
  [[nodiscard]] const Participation& participation() const { return participation_; }
  IdleRoundGuard& idle_guard() { return idle_guard_; }

  /// Whether the privacy budget, if there is one, allows another noisy sum.
  [[nodiscard]] bool can_spend() const { return !dp_ || spent_.plus(*dp_, 1).is_within(*dp_); }
  /// Charges one noisy sum, if the job has site_dp.
  void spend(Actions& actions) {
    if (dp_) actions.emplace_back(Spend{spent_ = spent_.plus(*dp_, 1)});
  }
  [[nodiscard]] std::optional<events::Privacy> privacy() const {
    return dp_ ? std::optional(events::Privacy{spent_.epsilon(dp_->delta), dp_->delta}) : std::nullopt;
  }

  /// The shards have loaded the model of the first round of this incarnation.
  void start_from(const Digests& model);
  /// A middle aggregator's rounds are those of its parent.
  void follow(const BaseVersion& base_version, std::uint64_t frozen_hash);
  /// The shards have made the next model from these commits.
  void note_aggregation(const Commits& commits, std::uint64_t model_hash);
  void next_round();
  /// After the last fragment comes the round's end.
  void next_fragment();
  /// Makes the open round the last, or if none is open, the last finished round. Returns that round.
  Round stop(bool is_round_open);
  /// Makes the round of these commits the last, if a script has asked for that or the patience or the budget
  /// has run out.
  std::optional<events::Stopping> stop_if_due(const Commits& commits);

  /// The evaluations that these commits bring and that have not been logged. Each is returned once. Their
  /// models are compared with the best.
  std::vector<events::Event> take_evaluations(const Commits& commits);
  /// The part of a checkpoint's progress that this object knows.
  [[nodiscard]] Progress progress() const;

 private:
  void begin_round();

  std::uint64_t rounds_;
  std::uint64_t fragments_;
  std::uint64_t checkpoint_every_;
  std::optional<Round> stop_after_;
  events::StoppedBy stopped_by_ = events::StoppedBy::request;
  BaseVersion base_version_;
  std::uint64_t frozen_hash_ = 0;
  std::uint64_t aggregations_ = 0;
  bool has_trained_in_round_ = false;
  std::uint64_t evaluated_hash_ = 0;  // Of the model that the open round began with.
  std::uint64_t opened_hash_ = 0;     // Of the model that the open fragment began with.
  std::optional<Round> evaluated_;
  LastEval last_eval_;
  BestModelTracker best_;
  Participation participation_;
  IdleRoundGuard idle_guard_;
  std::optional<job::SiteDp> dp_;
  job::Spending spent_;
};

}  // namespace fedring::roles::aggregator
