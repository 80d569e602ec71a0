// One trainer's part in its ring. The member repeats one cycle:
//
//   1. `advance` sends this member's state into a state exchange.
//   2. When all members' states have come, `decide` names the next operation, and this member begins its
//      part in that operation.
//   3. If the operation is a transfer, the member stores the outcome when `Transferred` comes.
//
// The round's work outlives views, and every input of a transfer stays intact until the transfer's result is
// safe. So a transfer that a death cuts short is simply made again in the next view.
//
// A member holds two copies of the model at a time, and drops each as it takes up the next but one:
//
//   training     the round's model, and at the end this trainer's update
//   reducing     this trainer's update, and the ring's result
//   committing   the ring's result, and the next round's model
//
// With streaming, each fragment is such a round's work, and the member keeps its model throughout. Its
// update and the ring's result then have only that fragment.
#pragma once

#include <optional>

#include "job/tensors.hpp"
#include "roles/trainer/exchange_timer.hpp"
#include "roles/trainer/ring_result.hpp"
#include "roles/trainer/row_owner.hpp"
#include "roles/trainer/site_state.hpp"

namespace fedring::roles::trainer {

class RingMember {
 public:
  struct Options {
    job::Sync sync = job::Sync::weights;
    bool encodes = false;  ///< The ring's results go through the uplink's stage.
    std::optional<GroupIdentity> group;
  };

  /// `actions` must outlive this object.
  RingMember(const Options& options, const job::Tensors& tensors, OptimizerState state, Actions& actions);

  void join(const View& view, Rank rank);
  void leave();
  /// The committer passes on the aggregator's open round, with its model. An offer lasts as long as the view.
  void offer(const Offer& offer, const ModelId& model, std::optional<Time> cutoff);
  /// Sends this member's state, unless the ring has to wait for something that only this member will see.
  void advance(Time now);
  /// Adds the time that has passed since the last input to one of the round's `phases`.
  void spend(Duration time);

  void on(const StatesExchanged& input, Time now);
  void on(const Transferred& input, Time now);
  void on(const RowsFetched& input, Time now) { rows_.value().on(input, now); }
  void on(const Restored& input) { site_.on(input); }
  void on(const Encoded& input);

  // From the user's thread.
  void on(const RowsWanted& input);
  void on(const GradientReady& input);
  void on(const GradientWithdrawn& input);
  void on(const CommitBegun& input);
  void on(const Trained& input);
  void on(const Blocked& input);

  [[nodiscard]] const BaseVersion& base_version() const { return work_.base_version; }
  /// Whether the ring waits for the user's thread.
  [[nodiscard]] bool training() const {
    return (work_.status == TrainingStatus::training || work_.stepper.filling()) && !work_.lookup;
  }
  /// Whether the user's thread waits for the next `Train`.
  [[nodiscard]] bool is_blocked() const { return is_blocked_; }
  /// As `TrainerHeartbeat::past_sums`. A program makes no sum once its ring has begun to step.
  [[nodiscard]] std::optional<Round> past_sums() const {
    const bool may_sum = work_.status == TrainingStatus::ready || work_.status == TrainingStatus::training;
    return may_sum && work_.stepper.applied().count == 0 ? std::nullopt
                                                         : std::optional(work_.base_version.round);
  }
  [[nodiscard]] bool awaits_disk() const { return site_.is_restoring() || work_.is_encoding; }
  [[nodiscard]] bool has_final_model() const {
    return work_.base_version.closing && work_.status == TrainingStatus::trained;
  }
  /// Null until the ring's result is ready to be committed.
  [[nodiscard]] const Result* result() const {
    return has_whole_result() && !work_.is_encoding ? &*work_.result : nullptr;
  }
  /// Whether another member had the round's result before this one, and so may have committed it.
  [[nodiscard]] bool is_result_inherited() const { return work_.is_result_inherited; }
  [[nodiscard]] const std::optional<PendingResult>& pending_result() const { return work_.pending_result; }
  /// When the ring began to reduce its updates.
  [[nodiscard]] std::optional<Time> reduced_from() const { return work_.reduced_from; }
  [[nodiscard]] const Phases& phases() const { return work_.phases; }
  [[nodiscard]] Round counted() const { return site_.counted(); }
  [[nodiscard]] HeldModel newest_model() const {
    return fetched_.base_version.round ? fetched_
                                       : HeldModel{work_.base_version, work_.model, work_.model_digest};
  }

 private:
  struct Lookup {
    RowsId keys;
    Time due = Time::min();  // A lookup that has failed is put off.
  };

  /// What lasts as long as a round.
  struct Work {
    BaseVersion base_version;
    ModelId model;
    Phases phases;
    TrainingStatus status = TrainingStatus::ready;
    Stepper stepper;
    std::optional<Lookup> lookup;
    std::optional<Report> report;
    UpdateId update;               // This trainer's own.
    std::optional<Summary> below;  // In a middle aggregator, whose update is that of other trainers.
    std::optional<Time> reduced_from;
    std::optional<PendingResult> pending_result;
    std::optional<Result> result;  // The ring's result.
    ViewNumber result_view;
    bool is_result_inherited = false;
    bool is_encoding = false;
    LastEval last_eval;
    Bytes model_digest;
    LastFragment last_fragment{};
    bool has_missed_steps = false;  // With streaming, those of the fragment before.
  };

  /// What lasts as long as a view.
  struct Ring {
    enum class Activity : std::uint8_t { idle, exchanging, transferring };

    View view;
    Rank rank;
    ExchangeTimer timer{view.members.size()};
    Activity activity = Activity::idle;
    std::optional<Offer> offer;
    std::optional<Time> offered_cutoff;
    // The next operation rests on what this member had when it last sent its state.
    std::optional<Offer> offer_sent;
    StateId optimizer_sent;
    std::vector<MemberState> members;  // From the last exchange, by rank.
    std::optional<NextOperation> operation;

    [[nodiscard]] bool is_committer() const { return rank == view.committer; }
    [[nodiscard]] const MemberState& own() const { return members[rank.value]; }
    [[nodiscard]] const MemberState& committer() const { return members[view.committer.value]; }
    [[nodiscard]] const MemberState& source() const { return members[operation.value().source.value]; }
  };

  [[nodiscard]] bool holds_state_back(const Ring& ring, Time now) const;
  [[nodiscard]] bool is_quiet(const Ring& ring) const;
  [[nodiscard]] MemberState own_state(const Ring& ring, Time now) const;

  void begin_operation(Ring& ring, const NextOperation& operation);
  void begin_row_operation(Ring& ring, const NextOperation& operation);
  void finish_row_operation(const Ring& ring, const Transferred& input, Time now);
  template <class Id>
  void broadcast(Ring& ring, const Id& own, std::uint64_t fragment = 0, const Id& base = {});
  void share_model(Ring& ring);
  void share_result(Ring& ring);
  void reduce_updates(Ring& ring, const std::optional<Contribution>& contribution);
  [[nodiscard]] Summary summary_of(const Ring& ring) const;
  void keep_result(Summary summary, UpdateId update = {});

  void drop_model();
  void begin_round(Ring& ring);
  void start_training();
  void abandon_training();
  void resume_training(const GradientId& gradient);

  [[nodiscard]] bool has_whole_result() const {
    return work_.result && (!rows_ || rows_->row_status().gathered);
  }
  [[nodiscard]] bool wants_rows(Time now) const { return work_.lookup && now >= work_.lookup->due; }
  [[nodiscard]] bool is_alone() const { return ring_ && ring_->view.members.size() == 1; }
  [[nodiscard]] bool is_sharded() const { return group_ && group_->is_sharded; }

  job::Sync sync_;
  std::optional<GroupIdentity> group_;
  bool has_tables_;
  bool encodes_;
  Actions& actions_;
  SiteState site_;
  std::optional<RowOwner> rows_;  // Where tables are on the ring.
  std::optional<Ring> ring_;
  Work work_;
  HeldModel fetched_;    // The model of a round to come.
  double fetching_ = 0;  // The seconds for which that model has been on the ring.
  Ticket ticket_;
  bool is_blocked_ = true;
  CommitSerial serial_;
};

}  // namespace fedring::roles::trainer
