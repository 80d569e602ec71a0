// Runs one round, from opening it to ordering its aggregation.
//
//   1. `open` is the round boundary. Pending trainers are admitted, and the shards start to send the model.
//   2. `offer` tells the committers of the round. They may train once the round is *released*, which is when
//      no checkpoint holds it up.
//   3. Commits arrive, and each counts once all shards hold its tensors.
//   4. Once every ring has begun its commit, the weights are known. The shards then aggregate each slice
//      as it comes, and send it back as a part of a *provisional* model.
//   5. When the round `is_complete`, `close` decides which commits go into the model, as if step 4 had not
//      happened. If those are other commits, the shards withdraw the provisional model and start again.
//
// Under secure aggregation, `secure_commits` takes the place of step 4 once the round is complete. The shards
// then add up the masked uploads as those come, and send that sum back.
//
// With streaming, each fragment goes through these steps, and so does the round's end. Only the first
// fragment admits trainers, and waits for the checkpoint.
//
// The Machine decides what follows a round: the root opens the next, and a middle aggregator passes the
// result to its parent. The RoundPolicy decides all that depends on the kind of round.
#pragma once

#include "roles/aggregator/membership/committer_links.hpp"
#include "roles/aggregator/rounds/counted_rounds.hpp"
#include "roles/aggregator/rounds/round_policy.hpp"
#include "roles/aggregator/rounds/run_state.hpp"
#include "roles/aggregator/rounds/secure_round.hpp"
#include "roles/aggregator/rounds/selection.hpp"
#include "roles/aggregator/shards/checkpoint_queue.hpp"

namespace fedring::roles::aggregator {

class RoundManager {
 public:
  /// All that is passed by reference, apart from `resumed`, must outlive this object. `secure` is null unless
  /// the job has secure aggregation.
  RoundManager(const job::Tier& tier, const std::optional<Progress>& resumed, RunState& run,
               ChannelManager& members, CommitterLinks& links, ShardCoordinator& shards,
               const CheckpointQueue& checkpoints, SecureRound* secure, Actions& actions);

  /// Opens the run's current round. If `has_new_model`, the round starts from the shards' candidate version,
  /// and otherwise from the same model as the round before.
  void open(bool has_new_model, Time now);
  /// Follows `open`, once the round's checkpoint has been queued.
  void offer(std::size_t quorum, Time now);
  /// Invites more rings, if the job selects rings and too few of the selected ones are left.
  void invite(std::size_t quorum, Time now);
  /// The checkpoint that held the round up is safe.
  void release();

  void on_hello(LinkId link, const Hello& hello, Time now);
  /// A BeginCommit or a Commit.
  void on_commit(const RingId& ring, const BaseVersion& base_version, PendingCommit commit, Time now);
  /// Counts the ring's pending commit, if its summary has come and all shards hold its tensors.
  void count_if_whole(const RingId& ring, Time now);
  /// Drops the pending commits of trainers that are no longer committers, and the counted ones that they had
  /// yet to give their masked tensors for.
  void drop_orphaned_commits(Time now);

  [[nodiscard]] bool is_complete(std::size_t quorum, Time now) const;
  /// Has the shards aggregate the commits while those still arrive, if the round is likely to close on them.
  void aggregate_provisionally(std::size_t quorum);
  /// For a round that is complete. Moves its secure aggregation on, and returns whether the round may close.
  bool secure_commits(Time now);
  /// The sum that was to be aggregated is of no use, and the model stays as it is.
  void discard_sum() { commits_.leave_out_all(); }
  /// Orders the aggregation. Without a quorum, orders nothing and returns why the model stays unchanged.
  std::optional<std::string> close(std::size_t quorum);
  /// The shards have a model to start from, or have aggregated the next.
  void note_model(const Magnitudes& model) { commits_.note_model(model); }
  /// The round's commits have gone into the root's model.
  void note_counted() { counted_rounds_.note(commits_.counted(), run_.base_version()); }
  /// No round is open until the next call of `open`.
  void end_round() { state_ = RoundState::none; }

  /// A middle aggregator's parent has opened a round, which replaces any that is open here. `has_passed_up`
  /// is true if the last round here was finished, and its result was passed to the parent.
  void follow(const ParentRound& parent, bool has_passed_up);
  [[nodiscard]] const std::optional<ParentRound>& parent_round() const { return parent_; }

  /// This process did not run for the time `frozen`, which does not count towards the round's deadline.
  void discount(Duration frozen) {
    opened_at_ += frozen;
    round_began_at_ += frozen;
  }

  [[nodiscard]] RoundState state() const { return state_; }
  [[nodiscard]] const RoundPolicy& policy() const { return *policy_; }
  [[nodiscard]] const Commits& commits() const { return commits_.counted(); }
  [[nodiscard]] bool owes_commit(const RingId& ring) const {
    return selection_.base_version_of(ring) && !commits_.has_counted(ring);
  }
  /// Until the open round's deadline, if it has one.
  [[nodiscard]] std::optional<Duration> time_left(Time now) const;
  /// Whether the open round waits for a checkpoint.
  [[nodiscard]] bool is_held_up() const { return state_ == RoundState::open && checkpoints_.holds_up(); }
  /// How many rings have committed, or have a working link and so may commit.
  [[nodiscard]] std::size_t able_rings() const;

  /// Keeps what went into the fragment that has just closed, for its round's event.
  void note_fragment(const std::optional<std::string>& why_unchanged);
  /// The event of the round that has just closed. The event takes over the shards' count of traffic.
  events::RoundEnd take_round_event(Time now);
  /// All that a restart needs to know in order to open the current round again.
  [[nodiscard]] Progress progress() const;

 private:
  bool can_continue(const RingId& ring, const Hello& hello);
  void offer_to(const RingId& ring, LinkId link, Time now);
  void deal_with_stragglers();
  void leave_out_outliers();
  void cancel_attempt(Time now);
  void drop_slow_parties(Time now);
  void hand_out(std::map<std::string, Counts> pooled);
  [[nodiscard]] bool is_party(const CountedCommit& commit) const;
  bool suits_sending_ahead();
  void aggregate(Aggregate order);
  [[nodiscard]] bool has_quorum(std::size_t quorum, std::size_t with_samples) const;
  [[nodiscard]] LastFragment last_fragment_of(const RingId& ring) const;
  [[nodiscard]] KeptCheckpoints kept_checkpoints() const;

  const job::Tier& tier_;
  RunState& run_;
  ChannelManager& members_;
  CommitterLinks& links_;
  ShardCoordinator& shards_;
  const CheckpointQueue& checkpoints_;
  SecureRound* secure_;
  Actions& actions_;

  std::unique_ptr<const RoundPolicy> policy_;
  Selection selection_;
  RoundCommits commits_;
  CountedRounds counted_rounds_;
  RoundState state_ = RoundState::none;
  std::set<std::string> dropped_metrics_;    // Those that a warning has named.
  std::optional<bool> suits_sending_ahead_;  // Known once the model's tensors are.
  Time opened_at_{};
  Time round_began_at_{};  // With streaming, when its first fragment was opened.
  std::vector<events::Fragment> fragments_;
  std::set<RingId> outliers_;
  std::set<RingId> last_outliers_;  // Of the base version before the open one.
  bool has_new_model_ = false;
  std::optional<ParentRound> parent_;  // Without its model.
};

}  // namespace fedring::roles::aggregator
