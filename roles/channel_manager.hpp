// The only writer of membership. It hears trainers' presence and publishes numbered views.
//
// A trainer that is heard is *pending*: it is in no view, so nobody can be waiting for it. It becomes a
// member only when `admit` is called, at a round boundary. Members are dropped at any time.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "job/tier.hpp"
#include "roles/backend_choice.hpp"
#include "roles/commits.hpp"

namespace fedring::roles::aggregator {

class ChannelManager {
 public:
  struct Trainer {
    Member member;
    bool admitted = false;
    bool training = false;
    std::uint64_t sequence = 0;
    Time heard{};
    Time expires{};
    bool lost = false;          ///< Its will came.
    bool on_probation = false;  ///< It was just admitted, and has yet to take up its view.
    Round since;                ///< When it was admitted.
    job::Tensors tensors;       ///< Kept only until the model's are fixed.
    Equipment equipment;
    std::optional<Roster> below;
    bool able = true;
  };

  /// Trainers whose tensors do not fit `init`, those of model.init, or the `memory` of each shard, are
  /// refused.
  ChannelManager(const job::Tier& tier, Incarnation incarnation, std::optional<job::Tensors> init,
                 std::uint64_t memory, Actions& actions)
      : tier_(tier),
        job_(tier.job()),
        incarnation_(incarnation),
        init_(std::move(init)),
        memory_(memory),
        last_view_{incarnation.value},
        actions_(actions) {}

  void hear(const Presence& presence, Time now);
  void tick(Time now);

  /// Silence means nothing while the aggregator itself cannot hear, so timeouts run only while its own
  /// beacons keep coming back. That also covers a frozen broker, and the aggregator's own freezing.
  void hear_own_beacon(Time now);
  void lose_broker() { echo_.reset(); }
  [[nodiscard]] bool listening(Time now) const { return echo_ && now - *echo_ <= job_.failure_timeout / 2; }

  /// Refuses every trainer, present or future, whose tensors are not these.
  void fix_tensors(const job::Tensors& tensors);
  /// Likewise for the columns of a trainer's data. If none are fixed, the first trainer that has any decides.
  void fix_columns(std::optional<job::Columns> columns) { columns_ = columns; }
  [[nodiscard]] std::optional<job::Columns> columns() const;
  /// Drops the trainers of these kits, which replace any that were named before. Says whether they differ.
  bool shut_out(const std::set<job::Principal>& holders);
  [[nodiscard]] bool is_shut_out(const TrainerId& id) const {
    return !shut_out_.empty() && shut_out_.contains(job::Principal::of(job_.name, id));
  }
  /// For a trainer that is shut out. It gets no answer, and may come again with a new kit.
  void turn_away(const Presence& presence);
  /// Views tell committers where to dial.
  void fix_shards(std::vector<std::string> addresses) { shards_ = std::move(addresses); }
  /// At a round boundary, makes members of the pending trainers, except in rings that are still `busy` with
  /// an earlier round.
  void admit(Round round, Time now, const std::function<bool(const RingId&)>& busy);
  /// When the round cannot close without them, admits the pending trainers of the rings that are `open`, even
  /// those that were expelled.
  void rescue(Round round, Time now, const std::function<bool(const RingId&)>& open);
  /// Drops a member that is alive but of no use, and keeps it out for longer each time.
  void forgive_old_failures(const TrainerId& id, Time now);
  void expel(const TrainerId& id, const std::string& cause, Time now);
  void note_commit(const TrainerId& committer);
  /// Ends the trainer's process.
  void refuse(const Member& member, bool bad_input, const std::string& cause);

  [[nodiscard]] RingId ring_of(const TrainerId& id) const { return RingId::of(id, job_); }
  /// Whether that life of the trainer is its ring's committer.
  [[nodiscard]] bool commits(const TrainerId& id, Incarnation incarnation) const;
  [[nodiscard]] const std::optional<job::Tensors>& tensors() const { return tensors_; }
  [[nodiscard]] const std::map<TrainerId, Trainer>& trainers() const { return trainers_; }
  /// The rings that have members.
  [[nodiscard]] const std::map<RingId, View>& views() const { return views_; }

 private:
  struct Repair {
    int attempts = 0;
    Time last{};
    std::optional<Time> due;
    TrainerId reporter;
    RingFault fault;
    bool has_committed = false;  ///< The ring has, since that fault.
  };
  /// What is held against one life of a trainer. It outlasts membership.
  struct History {
    Incarnation incarnation;
    int broken_links = 0;
    int failures_alone = 0;  ///< In a ring of one.
    int probations_failed = 0;
    int expulsions = 0;
    Time benched_until{};
  };

  void admit_if(Round round, Time now, const std::function<bool(const TrainerId&)>& welcome);
  void hear_alive(const Presence& presence, Time now);
  void hear_again(Trainer& trainer, const Presence& presence, Time now);
  void enrol(const Presence& presence, const job::Tensors& tensors, Time now);
  void fence_out(const TrainerId& id);
  [[nodiscard]] std::string cause_of_expiry(const Trainer& trainer) const;
  [[nodiscard]] std::optional<std::string> objection(const TrainerId& id, const job::Tensors& tensors,
                                                     const Equipment& equipment) const;
  [[nodiscard]] std::vector<Equipped> equipped(const RingId& ring,
                                               const std::function<bool(const Trainer&)>& wanted) const;
  void pass_on_nccl_id(View& view, const Presence& presence);
  void note_lost_nccl(Trainer& trainer, const std::string& fault);
  void note_fault(const TrainerId& reporter, const RingFault& fault, Time now);
  void repair(const RingId& ring, Repair& state, Time now);
  void drop(const std::vector<std::pair<TrainerId, std::string>>& causes);
  void publish_view(const RingId& ring);
  void record_rejection(const Member& member, const std::string& cause);

  const job::Tier& tier_;
  const job::Job& job_;
  Incarnation incarnation_;
  std::optional<job::Tensors> init_;
  std::uint64_t memory_;
  ViewNumber last_view_;
  Actions& actions_;

  Round round_;
  std::optional<job::Tensors> tensors_;
  std::optional<job::Columns> columns_;
  std::set<job::Principal> shut_out_;
  std::vector<std::string> shards_;
  std::optional<Time> echo_;
  std::map<TrainerId, Trainer> trainers_;
  std::map<RingId, View> views_;
  std::map<RingId, Repair> repairs_;
  std::map<TrainerId, History> histories_;
  std::map<TrainerId, int> departures_;  // Of each middle aggregator, in all its lives since its last commit.
  std::map<TrainerId, Incarnation> ended_;  // The last life that left or was refused; its echoes are ignored.
};

}  // namespace fedring::roles::aggregator
