// One trainer's part in its ring: it answers roll calls, carries out the verdicts, and keeps the round's
// work. The work outlives views. Every input of a transfer stays intact until its result is safe, so a
// transfer that a death cuts short is simply made again.
#pragma once

#include <optional>

#include "job/tensors.hpp"
#include "roles/row_owner.hpp"
#include "roles/stepper.hpp"

namespace fedring::roles::trainer {

class RingMember {
 public:
  RingMember(job::Sync sync, const job::Tensors& tensors, OptimizerState state, Actions& actions);

  void join(const View& view, Rank rank);
  void leave();

  /// The committer passes on the open round, with its model. An offer lasts as long as the view.
  void offer(const Offer& offer, const Payload& model, std::optional<Time> cutoff);

  void on(const RollCalled& input, Time now);
  void on(const Transferred& input, Time now);
  void on(const RowsFetched& input, Time now) { rows_.value().on(input, now); }
  void on(const RowsWanted& input);
  void on(const GradientReady& input);
  void on(const GradientWithdrawn& input);
  void on(const Pledged& input);
  void on(const Trained& input);
  void on(const Restored& input);
  void on(const ResidualSaved& input);

  /// Books time that has passed since the last input.
  void spend(Duration time);
  /// Answers the next roll call, unless the ring has to wait for something that only this member will see.
  void advance(Time now);

  [[nodiscard]] const Basis& basis() const { return work_.basis; }
  /// Whether it waits for the user's thread.
  [[nodiscard]] bool training() const {
    return (work_.stage == Stage::training || work_.steps.filling()) && !work_.lookup;
  }
  [[nodiscard]] bool awaits_disk() const { return restoring_ || work_.saving_residual; }
  /// Null until it is ready to be committed.
  [[nodiscard]] const Result* result() const {
    return is_concluded() && !work_.saving_residual ? &*work_.result : nullptr;
  }
  [[nodiscard]] const std::optional<Promise>& promise() const { return work_.promise; }
  /// When the ring began to reduce its changes.
  [[nodiscard]] std::optional<Time> reduced_from() const { return work_.reduced_from; }
  [[nodiscard]] const Phases& phases() const { return phases_; }
  /// The round of its last commit that was folded, as far as it knew when it began this one.
  [[nodiscard]] Round counted() const { return counted_; }
  [[nodiscard]] HeldModel newest_model() const {
    return fetched_.basis.round ? fetched_ : HeldModel{work_.basis, work_.model};
  }

 private:
  struct Lookup {
    Payload keys;
    Time due = Time::min();  // It is put off after a failure.
  };

  struct Work {
    Basis basis;
    Payload model;
    Stage stage = Stage::ready;
    std::optional<Report> report;
    Payload change;  // This trainer's own.
    std::optional<Summary> below;
    std::optional<Promise> promise;
    std::optional<Result> result;
    ViewNumber concluded_in;
    bool saving_residual = false;
    std::optional<Time> reduced_from;
    Stepper steps;
    std::optional<Lookup> lookup;
  };

  /// What lasts as long as a view.
  struct Seat {
    View view;
    Rank rank;
    std::optional<Offer> offer;
    std::optional<Offer> offer_told;  // At the last roll call.
    Payload state_told;
    std::optional<Time> cutoff;  // When members that are still training get left out.
    std::optional<Time> offered_cutoff;
    Time answered{};
    std::optional<Time> quiet_since;
    bool busy = false;                // With a transfer, or with a roll call.
    bool calling = false;             // With the latter.
    std::vector<Position> positions;  // Of the last roll call.
    std::optional<Verdict> verdict;
  };

  [[nodiscard]] static Duration poll_period(const Seat& seat);
  [[nodiscard]] bool is_quiet(const Seat& seat) const;
  [[nodiscard]] bool holds_back(const Seat& seat, Time now) const;
  void carry_out(Seat& seat, const Verdict& verdict);
  void move_rows(Seat& seat, const Verdict& verdict);
  void on_rows_moved(const Seat& seat, const Payload& payload, Time now);
  void share(Seat& seat, Cargo cargo, const Payload& payload);

  void turn(Seat& seat);
  void start();
  void abandon();
  void resume(const Payload& gradient);
  void adopt(Seat& seat, Rank source);
  void reduce(Seat& seat);
  void conclude(Result result);
  [[nodiscard]] bool is_concluded() const { return work_.result && (!rows_ || rows_->stock().gathered); }
  [[nodiscard]] bool asks(Time now) const { return work_.lookup && now >= work_.lookup->due; }
  [[nodiscard]] bool alone() const { return seat_ && seat_->view.members.size() == 1; }
  [[nodiscard]] std::vector<Share> stepped() const;

  [[nodiscard]] static Tally tally_of(const std::vector<Share>& shares);
  [[nodiscard]] static Tally trained_samples(const Seat& seat);
  [[nodiscard]] static Summary summarise_steps(const Seat& seat, const Position& adopted);
  [[nodiscard]] static Summary summarise(const Seat& seat, const Tally& samples);

  job::Sync sync_;
  bool has_tables_;
  OptimizerState state_;
  std::optional<Retain>
      restoring_;     // Nothing is removed before the state has been read, as it may be refused.
  Payload restored_;  // Until a round is handed to the user's thread.
  Actions& actions_;
  std::optional<Seat> seat_;
  HeldModel fetched_;
  Work work_;
  Phases phases_;
  double fetching_ = 0;  // The seconds that the next round's model has been on the ring.
  std::optional<RowOwner> rows_;
  Payload residual_;
  Step residual_stamp_;
  Ticket ticket_;
  Serial serial_;
  Round counted_;
  KeptCheckpoints checkpoints_;
};

}  // namespace fedring::roles::trainer
