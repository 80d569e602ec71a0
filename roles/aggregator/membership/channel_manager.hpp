// The channel manager is the only writer of membership. It hears the trainers' heartbeats, and publishes a
// numbered *view* of a ring whenever the ring's members change.
//
// A trainer that is heard is *pending*: it is in no view, so nobody can be waiting for it. A pending trainer
// becomes a member only when it is *admitted*, at a round boundary. A trainer is *dropped* at any time: when
// it says goodbye, when the broker sends its will, or when it is silent for a failure timeout. A dropped
// trainer may come again. A trainer that is *refused* is told to end its process.
//
// The ranks of a process group are admitted only when all of them can be, and are dropped when any of them
// is.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "roles/aggregator/io.hpp"
#include "roles/aggregator/membership/backend_choice.hpp"
#include "roles/aggregator/membership/backoff.hpp"
#include "roles/aggregator/membership/model_requirements.hpp"
#include "roles/aggregator/membership/ring_faults.hpp"

namespace fedring::roles::aggregator {

class ChannelManager {
 public:
  /// A pending trainer or a member, as of its last heartbeat.
  struct Trainer {
    Member member;
    bool admitted = false;
    bool training = false;
    std::uint64_t sequence = 0;
    Time heard{};
    Time expires{};
    bool lost = false;          ///< The broker has sent the trainer's will.
    bool on_probation = false;  ///< Not heard since its admission to a running job.
    Round since;                ///< The round in which the trainer was admitted.
    job::Tensors tensors;       ///< Kept only until the model's tensors are fixed.
    Capabilities capabilities;
    std::optional<Roster> below;  ///< For a middle aggregator, its own trainers.
    bool able = true;             ///< For a middle aggregator, whether it has the rings for a commit.
  };

  using RingFilter = std::function<bool(const RingId&)>;

  /// `tier` and `actions` must outlive this object.
  ChannelManager(const job::Tier& tier, Incarnation incarnation, ModelRequirements requirements,
                 Actions& actions)
      : tier_(tier),
        incarnation_(incarnation),
        requirements_(std::move(requirements)),
        last_view_{incarnation.value},
        actions_(actions) {}

  void hear(const TrainerHeartbeat& heartbeat, Time now);
  /// Drops the trainers whose time has run out, and repairs broken rings.
  void tick(Time now);
  void note_commit(const TrainerId& committer);

  /// Silence means nothing while the aggregator itself cannot hear. So timeouts run only while the aggregator
  /// is *listening*: its own heartbeats keep coming back. That also covers a frozen broker and a frozen
  /// aggregator.
  void hear_own_heartbeat(Time now);
  void lose_broker() { echo_.reset(); }
  [[nodiscard]] bool listening(Time now) const { return echo_ && now - *echo_ <= job_.failure_timeout / 2; }

  /// Refuses every trainer, present or future, whose tensors are not these.
  void fix_tensors(const job::Tensors& tensors);
  /// Refuses every future trainer whose data has other columns. If `columns` is empty, the first trainer's
  /// columns decide.
  void fix_columns(std::optional<job::Columns> columns) { columns_ = columns; }
  /// If `config` is empty, that of the first trainer that fits the job is kept.
  void fix_config(std::optional<job::ConfigFiles> config) { config_ = std::move(config); }
  /// Sets the shards' addresses, which views pass on to the committers.
  void fix_shards(std::vector<std::string> addresses) { shards_ = std::move(addresses); }

  /// Replaces the list of revoked kits, and drops their trainers. Returns whether the list has changed.
  bool revoke(const std::set<job::Principal>& holders);
  [[nodiscard]] bool is_revoked(const TrainerId& id) const {
    return !revoked_.empty() && revoked_.contains(job::Principal::of(job_, id));
  }
  /// Logs, once, a trainer whose kit is revoked. The trainer gets no answer, and may come again with a new
  /// kit.
  void note_revoked(const TrainerHeartbeat& heartbeat);

  /// At a round boundary, admits the pending trainers, except to rings that are `busy` with an earlier round.
  void admit(Round round, Time now, const RingFilter& busy);
  /// For a round that cannot close without them: admits the pending trainers of the `wanted` rings, even
  /// those that are backing off.
  void admit_mid_round(Round round, Time now, const RingFilter& wanted);
  /// Drops a member that is alive but of no use, and has it back off.
  void expel(const TrainerId& id, const std::string& cause, Time now);
  /// Tells the trainer to end its process.
  void refuse(const Member& member, bool bad_input, const std::string& cause);

  [[nodiscard]] RingId ring_of(const TrainerId& id) const { return RingId::of(id, job_); }
  /// Whether the trainer is pending or a member. For a realm with a process group, whether all of the group's
  /// ranks are, whichever trainer is asked for.
  [[nodiscard]] bool has_come(const TrainerId& id) const;
  [[nodiscard]] bool is_committer(const TrainerId& id, Incarnation incarnation) const;
  [[nodiscard]] const std::optional<job::Tensors>& tensors() const { return requirements_.tensors(); }
  [[nodiscard]] std::optional<job::Columns> columns() const;
  [[nodiscard]] std::optional<job::ConfigFiles> config() const;
  [[nodiscard]] const std::map<TrainerId, Trainer>& trainers() const { return trainers_; }
  [[nodiscard]] const Views& views() const { return views_; }

 private:
  void hear_alive(const TrainerHeartbeat& heartbeat, Time now);
  void hear_again(Trainer& trainer, const TrainerHeartbeat& heartbeat, Time now);
  void add_pending(const TrainerHeartbeat& heartbeat, const job::Tensors& tensors, Time now);
  [[nodiscard]] std::optional<std::string> objection(const TrainerId& id, const job::Tensors& tensors,
                                                     const Capabilities& capabilities) const;
  void admit_if(Round round, Time now, const std::function<bool(const TrainerId&)>& is_welcome);
  /// The ranks of the process group that are pending or members.
  [[nodiscard]] std::vector<CapableMember> ranks_of(const std::string& realm,
                                                    const GroupIdentity& group) const;
  void repair(const RingFaults::Report& report, Time now);
  void drop(const std::vector<std::pair<TrainerId, std::string>>& causes);
  void publish_view(const RingId& ring);
  void send_empty_view(const TrainerId& id);
  void pass_on_nccl_id(View& view, const TrainerHeartbeat& heartbeat);
  void note_lost_nccl(Trainer& trainer, const std::string& fault);
  void record_rejection(const Member& member, const std::string& cause);
  [[nodiscard]] std::string cause_of_expiry(const Trainer& trainer) const;
  [[nodiscard]] std::vector<CapableMember> trainers_of(
      const RingId& ring, const std::function<bool(const Trainer&)>& wanted) const;

  const job::Tier& tier_;
  const job::Job& job_ = tier_.job();
  Incarnation incarnation_;
  ModelRequirements requirements_;
  ViewNumber last_view_;
  Actions& actions_;

  Round round_;
  std::optional<job::Columns> columns_;
  std::optional<job::ConfigFiles> config_;
  std::set<job::Principal> revoked_;
  std::vector<std::string> shards_;
  std::optional<Time> echo_;  // When the aggregator last heard itself.
  std::map<TrainerId, Trainer> trainers_;
  Views views_;
  RingFaults faults_{job_.failure_timeout};
  Backoff backoff_{job_.failure_timeout};
  // The last incarnation of each trainer that left or was refused. Its late heartbeats are ignored.
  std::map<TrainerId, Incarnation> ended_;
};

}  // namespace fedring::roles::aggregator
