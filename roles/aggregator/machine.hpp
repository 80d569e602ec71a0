// The state machine of an aggregator's coordinator. It holds no tensor: it gives orders to the shards.
//
// The machine passes each input to the part that it concerns, and then moves the job on as far as it can:
//
//   gathering -> preparing -> fetching -> loading -> running -> ended
//
// The machine gathers the shards and the expected trainers, and has the shards prepare for the model's
// tensors. It fetches initial weights from a trainer unless a file has them, has the shards load the weights,
// and runs rounds. The root opens each round when the last has been aggregated. A middle aggregator is *idle*
// between its parent's rounds, loads the model of each round, and passes the mean of its commits up.
//
//   ChannelManager          who is a member of which ring
//   ExpectedMembers         whom to wait for, and the quorum
//   CommitterLinks          which connection is each ring's uplink
//   ShardCoordinator        the shards, their orders and their answers
//   InitialWeightsFetcher   the initial weights
//   RoundManager            one round: which rings take part, and their commits
//   SecureRound             the masked sum of those commits
//   RunState                the newest model, and which round is the last
//   CheckpointQueue         checkpoints, and the events that wait for them
//   Sums                    the sums of the trainers' arrays
//   SiteAgents              the sites that are busy with other jobs, or refuse this one
#pragma once

#include "roles/aggregator/heartbeat_sender.hpp"
#include "roles/aggregator/membership/expected_members.hpp"
#include "roles/aggregator/requests/site_agents.hpp"
#include "roles/aggregator/requests/sums.hpp"
#include "roles/aggregator/rounds/round_manager.hpp"
#include "roles/aggregator/shards/initial_weights.hpp"
#include "roles/aggregator/watchdog.hpp"

namespace fedring::roles::aggregator {

class Machine {
 public:
  /// When a shard is lost, the process starts a new incarnation. The old incarnation leaves this state to the
  /// new one.
  struct RestartState {
    /// Used unless a checkpoint names another run. The run lasts across incarnations, so that no incarnation
    /// takes the one before for a rival.
    RunId run;
    std::optional<std::vector<TrainerId>> trainers;
    int shards_lost = 0;  ///< Since the last checkpoint.
    Time first_loss{};
    std::optional<Round> stop_after;  ///< The round that an operator has made the last.
  };

  struct Start {
    Incarnation incarnation;
    RestartState restart_state;
    std::string address;  ///< Where committers and shards dial this aggregator.
    /// The model's tensors, if a checkpoint or the job says which they are. Otherwise the first trainer does.
    std::optional<job::Tensors> tensors;
    std::optional<job::InitTensors> init;  ///< Only without `tensors`.
    std::optional<Progress> resumed;
    std::optional<Round> evaluated;     ///< The last round whose evaluation is in the event log.
    std::uint64_t memory = UINT64_MAX;  ///< The bytes of memory on one shard's host.
    bool done = false;                  ///< Whether the event log has a `done` event since the checkpoint.
    job::Spending spent;
    // These two are for secure aggregation, and must outlive the machine.
    secure::Primitives* primitives = nullptr;
    secure::Releases* releases = nullptr;
  };

  /// What a middle aggregator has to pass to its parent.
  struct ForParent {
    std::optional<job::Tensors> tensors;     ///< Once the aggregator is ready for rounds.
    std::optional<job::Columns> columns;     ///< With `tensors`.
    std::optional<job::ConfigFiles> config;  ///< With `tensors`.
    UpdateId initial_weights;
    std::optional<Summary> summary;  ///< Of a finished round.
    UpdateId update;                 ///< With `summary`, if that has samples.
  };

  /// The tier's job must outlive the machine.
  Machine(job::Tier tier, Start start, Time now);
  Machine(Machine&&) = delete;

  Actions handle(const Input& input, Time now);
  /// Each field is returned once.
  ForParent take_for_parent() { return std::exchange(for_parent_, {}); }

  [[nodiscard]] AggregatorHeartbeat will() const { return heartbeats_.will(); }
  [[nodiscard]] const RestartState& restart_state() const { return restart_state_; }
  [[nodiscard]] Roster roster() const;
  [[nodiscard]] std::optional<events::StoppedBy> stopped_by() const { return run_.stopped_by(); }
  /// Empty unless the job is done or has failed.
  [[nodiscard]] std::optional<Ending> ending() const;
  /// Whether enough rings have committed, or may still commit, to finish a round.
  [[nodiscard]] bool is_able() const { return rounds_.able_rings() >= expected_.quorum(); }

 private:
  enum class Phase : std::uint8_t { gathering, preparing, idle, fetching, loading, running, ended };

  void on(const Tick&);
  void on(const BrokerUp&) { heartbeats_.broadcast(shards_.all_here(), now_); }
  void on(const BrokerDown&) { members_.lose_broker(); }
  void on(const TrainerHeard& heard);
  void on(const AggregatorHeard& heard);
  void on(const Relayed& relayed);
  void on(const Revoked& revoked);
  void on(const Asked& asked);
  void on(const SumSaved& saved) { sums_.note_saved(saved.sum, now_); }
  void on(const Received& received);
  void on(const Reported& reported);
  void on(const LinkLost& lost);
  void on(const CheckpointSaved&);
  void on(const StopRequest&);
  void on(const Stop& stop) { end(AggregatorHeartbeat::State::gone, Exit::Outcome::stopped, stop.cause); }
  void on(const FatalError& error) { fail(error.cause); }
  void on(const Handshake& handshake);
  void on(const InitialWeightsWanted&);
  void on(const ParentRound& parent);
  void on(const Shutdown& shutdown);

  void advance();
  [[nodiscard]] bool has_gathered() const;
  void prepare();
  void fetch_initial_weights();
  void admit_if_short();
  void warn_of_threshold();
  void advance_round();
  void on_model_at_root(const ModelReady& model);
  void on_model_in_middle(const ModelReady& model);
  void open_round(std::vector<events::Event> new_events, bool has_checkpoint, bool has_new_model);
  void finish_round(const std::optional<std::string>& why_unchanged);
  std::optional<std::string> reason_to_fail(const std::optional<std::string>& why_unchanged);
  void pass_round_up(const UpdateId& mean);

  void restart(const ShardCoordinator::Loss& loss);
  void finish_job();
  void fail(const std::string& cause);
  void end(AggregatorHeartbeat::State state, Exit::Outcome outcome, const std::string& cause);

  [[nodiscard]] bool is_round_open() const { return rounds_.state() == RoundState::open; }
  [[nodiscard]] bool waits_for_shards() const;
  [[nodiscard]] std::vector<std::string> waiting_for() const;

  const job::Tier tier_;
  const job::Job& job_ = tier_.job();
  const std::optional<Progress> resumed_;
  bool starts_from_init_alone_;  // False for an adapter, which is put into a trainer's initial weights.
  RestartState restart_state_;
  Time now_;
  Phase phase_ = Phase::gathering;
  bool may_start_ = tier_.is_root();  // A middle aggregator waits for its parent's handshake.
  bool has_warned_of_threshold_ = false;
  Actions actions_;
  ForParent for_parent_;

  HeartbeatSender heartbeats_;
  ChannelManager members_;
  ExpectedMembers expected_{tier_, members_, resumed_, restart_state_.trainers};
  CommitterLinks links_{job_, members_, actions_};
  ShardCoordinator shards_;
  InitialWeightsFetcher initial_weights_{tier_, members_, links_, shards_, actions_};
  CheckpointQueue checkpoints_{shards_, resumed_ ? resumed_->checkpoints() : KeptCheckpoints{},
                               tier_.role().keep_checkpoints, actions_};
  RunState run_;
  std::unique_ptr<SecureRound> secure_;  // Null unless the job has secure aggregation.
  RoundManager rounds_{tier_,   resumed_,     run_,          members_, links_,
                       shards_, checkpoints_, secure_.get(), actions_};
  Sums sums_;
  SiteAgents agents_{tier_, expected_, actions_};
  Watchdog watchdog_{now_};
};

}  // namespace fedring::roles::aggregator
