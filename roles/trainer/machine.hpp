// The state machine of a trainer. It passes each input to the part that it concerns:
//
//   AggregatorTracker   which aggregator to follow, and whether the job is over
//   Membership          the view that this trainer is in, and its heartbeats
//   RingMember          the round's work, and the ring's operations
//   Committer           the uplink. It exists only while the view makes this trainer the committer
//   StallDetector       a training loop or a disk that is stuck
//
// After each input, the committer gives the ring the aggregator's open round, and takes the ring's result.
// The ring member outlives views and aggregators, and keeps that result until the next round begins. So any
// member that becomes the committer can send it.
#pragma once

#include "roles/trainer/committer.hpp"
#include "roles/trainer/hold_ups.hpp"
#include "roles/trainer/membership.hpp"
#include "roles/trainer/ring_member.hpp"
#include "roles/trainer/stall_detector.hpp"

namespace fedring::roles::trainer {

/// What this trainer's ring reduces. A trainer that owns rows of a table makes steps even where it trains
/// alone, since rows move at each step. A process group that averages its own gradients leaves its ring only
/// the weights.
job::Sync sync_of(const job::Job& job, const TrainerId& id, const job::Tensors& tensors,
                  const std::optional<GroupIdentity>& group = {});

class Machine {
 public:
  /// `initial_weights` are sent if the aggregator asks this trainer for them. `means` are for secure
  /// aggregation. `job` must outlive the machine.
  Machine(const job::Job& job, Identity self, UpdateId initial_weights, OptimizerState state, Time now,
          secure::Means means = {});
  Machine(Machine&&) = delete;

  Actions handle(const Input& input, Time now);

  /// What the broker is to say if it loses this trainer.
  [[nodiscard]] TrainerHeartbeat will() const;

  // The rest is for a middle aggregator, which gets its model and its deltas from its own trainers.

  /// Asks to be admitted, with these tensors.
  Actions apply(job::Tensors tensors, std::optional<job::Columns> columns,
                std::optional<job::ConfigFiles> config);
  /// Sends the weights, if the aggregator has asked for them.
  Actions offer_initial_weights(const UpdateId& weights);
  /// Sets what the middle aggregator's heartbeats say of its own trainers. Sends a heartbeat if that has
  /// changed.
  Actions describe(Roster below, bool able);
  [[nodiscard]] const AggregatorHeartbeat& aggregator() const { return aggregator_.followed(); }
  [[nodiscard]] Round counted() const { return ring_.counted(); }
  [[nodiscard]] std::optional<Time> cutoff() const {
    return committer_ ? committer_->cutoff() : std::nullopt;
  }

 private:
  void on(const Tick&);
  void on(const BrokerUp&);
  void on(const BrokerDown&) { membership_.set_has_broker(false); }
  void on(const Stop& stop) { exit({Exit::Outcome::stopped, stop.cause}); }

  void on(const Noticed& input);
  void on(const AggregatorHeartbeat& heartbeat);
  void on(const View& view);
  void on(const Refusal& refusal);
  void on(const Ending& ending);
  static void on(const Handshake& /*for a middle aggregator's own machine*/) {}
  void on(const RunConfig& config) {
    if (job_.privacy.threshold) configs_[config.run].insert(config.params + config.training);
  }
  static void on(const SumReply& /*for the program*/) {}

  void on(const Told& told);
  void on(const UplinkLost& lost);

  void on(const RingBroke& broke);
  void on(const GroupBroke& broke);
  void on(const NcclIdMade& made) { take_nccl_id(made.view, made.id); }
  void on(const NcclLost& lost);
  void on(const StatesExchanged& exchanged) { ring_.on(exchanged, now_); }
  void on(const Transferred& transferred) { ring_.on(transferred, now_); }
  void on(const RowsFetched& fetched) { ring_.on(fetched, now_); }
  void on(const Restored& restored) { ring_.on(restored); }
  void on(const Encoded& encoded) { ring_.on(encoded); }

  void on(const Advanced& /*advanced*/) { stalls_.note_progress(); }
  template <class FromTheUser>
  void on(const FromTheUser& input) {
    stalls_.note_progress();
    ring_.on(input);
  }

  void advance();
  [[nodiscard]] double Phases::* streaming_phase() const;
  Phases phases();
  void hear_root(const AggregatorHeartbeat& heartbeat);
  void follow(const AggregatorHeartbeat& heartbeat);
  void exit_if_ended(const AggregatorHeartbeat& heartbeat);
  void take_nccl_id(ViewNumber view, const std::string& id);
  void stop_committing();
  void announce() { membership_.announce(TrainerHeartbeat::State::alive, {}, ring_.training(), now_); }
  void exit(const Exit& how, TrainerHeartbeat::State goodbye = TrainerHeartbeat::State::left);

  const job::Job& job_;
  secure::Means means_;
  const bool may_fall_back_;  // False if the job names the ring's back end.
  Time now_;
  bool has_ended_ = false;
  bool has_logged_silence_ = false;
  UpdateId initial_weights_;  // Until the first round.
  bool initial_weights_wanted_ = false;
  std::map<RunId, std::set<std::string>> configs_;
  Round shared_round_;  // The last round whose result another member may have committed.
  std::optional<std::pair<Time, std::string>> group_ends_;  // When, and why.
  Actions actions_;

  AggregatorTracker aggregator_;
  Membership membership_;
  RingMember ring_;
  std::optional<Committer> committer_;
  HoldUps hold_ups_;
  StallDetector stalls_;
};

}  // namespace fedring::roles::trainer
