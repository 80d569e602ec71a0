// How a ring agrees on what to do next.
//
// Before every transfer the members hold a *state exchange*: each sends its `MemberState` to all the others.
// All then apply `decide` to the same states, and so choose the same `NextOperation`.
//
// `decide` assumes nothing about how the states came about, which is why there is no recovery code. A
// joiner, a member that ran out of data and a member whose transfer was cut short by a death are all just
// behind. They catch up from whichever member is ahead.
#pragma once

#include <optional>
#include <span>

#include "job/tables.hpp"
#include "roles/protocol/summary.hpp"

namespace fedring::roles {

/// The aggregator's open round, as the committer knows it.
struct Offer {
  BaseVersion base_version;
  bool released = false;
  Round counted;  ///< The round of the ring's last commit that was aggregated.
  KeptCheckpoints checkpoints;
  LastEval last_eval;
  Bytes model_digest;  ///< Under secure aggregation, if this site has downloaded the model.
  std::optional<BaseVersion> counted_fragment;
  LastFragment last_fragment{};

  bool operator==(const Offer&) const = default;
};

/// A gradient reduction. A view finishes each step at most once, so equal steps had equal results.
struct Step {
  std::uint64_t count = 0;  ///< Within the round.
  ViewNumber view;

  bool operator==(const Step&) const = default;
};

/// Names a residual by the commit that left it: the commit's round, and the view in which the ring made the
/// commit.
struct ResidualVersion {
  Round round;
  ViewNumber view;
  std::uint64_t fragment = 0;

  bool operator==(const ResidualVersion&) const = default;
};

/// Describes an optimiser's state.
struct StateStamp {
  Round round;              ///< The last round in which the optimiser trained.
  std::uint64_t steps = 0;  ///< The ring's steps that the optimiser took in that round.
  std::uint64_t hash = 0;
  std::uint64_t bytes = 0;
  bool fresh = false;  ///< The state is a program's first or was read from disk, and has not trained since.
  /// With streaming: a hash of the local weights and the global model at the end of the last round, or 0 if
  /// the member has none to go on from.
  std::uint64_t weights = 0;
};

enum class TrainingStatus : std::uint8_t {
  ready,     ///< The member has the round's model and has not started.
  training,  ///< The user's thread is at work.
  stepping,  ///< The member has a gradient, or the first buckets of one.
  trained,
  excused,  ///< The member came too late to train in this round.
};

/// By number, in order.
using Buckets = std::vector<std::uint64_t>;

/// How far a member's gradient has come.
struct Gradient {
  std::uint64_t weight = 0;   ///< The gradient's weight in the mean. With 0, the gradient adds nothing.
  std::uint64_t samples = 0;  ///< The gradient's samples that no earlier step has counted.
  bool complete = true;
  Buckets filled;
  Buckets reduced;                     ///< In the last attempt that the member took part in.
  std::uint64_t attempted_weight = 0;  ///< The sum of all members' weights in that attempt.
};

/// Partitions that their owner does not have as they were at the start of the round.
struct Need {
  /// The round whose first rows the owner holds for these partitions. Empty if it holds none.
  BaseVersion since;
  job::Partitions partitions;
};

/// What a member knows and lacks of the tables that are on the ring.
struct RowStatus {
  bool divided = false;  ///< The member knows who owns each partition, in this view and round.
  ViewNumber owner_in;   ///< The last view of this round in which the member was an owner, if any.
  std::vector<Need> needs;
  /// The partitions that the committer has fetched. Only from the committer.
  std::optional<job::Partitions> delivery;
  bool gathered = false;  ///< The committer's result has the touched rows. Only from the committer.
  Step applied;           ///< The last step that was applied to the member's rows.
};

/// What one member sends in a state exchange.
struct MemberState {
  std::optional<Offer> offer;  ///< Only from the committer.
  /// From the committer: until the ring must reduce, to meet the deadline.
  std::optional<Duration> time_left;
  BaseVersion fetched;       ///< A model that the member holds for a round to come.
  BaseVersion base_version;  ///< The round that the remaining fields are about.
  bool has_model = false;    ///< A member drops its round's model once it has no more use for it.
  TrainingStatus status = TrainingStatus::ready;
  bool overdue = false;           ///< The cutoff has passed, by the member's own clock.
  std::optional<Report> report;   ///< Once trained, or once it has given a fragment and trains on.
  std::optional<Summary> result;  ///< Once the member holds the ring's delta.

  // When gradients are reduced:
  std::optional<Gradient> gradient;  ///< While stepping.
  Step applied;                      ///< The last step that the member took.
  Step attempted;                    ///< The last reduction to which the member gave a gradient.
  std::vector<Share> stepped;        ///< Whose samples are in the member's delta, once it has a finite one.

  StateStamp optimizer;
  ResidualVersion residual;

  bool asks = false;  ///< The user's thread waits for a lookup.
  std::optional<RowStatus> row_status;

  bool is_sharded = false;  ///< The member holds only a part of the model.

  /// Whether the member has given its fragment, and needs the ring for further steps.
  [[nodiscard]] bool steps_on() const {
    return report && (status == TrainingStatus::training || status == TrainingStatus::stepping);
  }
};

struct NextOperation {
  enum class Kind : std::uint8_t {
    await_aggregator,
    await_training,
    share_model,            ///< From `source`, the committer.
    begin_round,            ///< Drop the old round's work, and take up the offered round.
    share_residual,         ///< From `source`, for members that have missed a commit.
    share_state,            ///< The optimiser state of `source`, for members that need it.
    start,                  ///< The members that are ready start training.
    begin_round_and_start,  ///< Both at once, where nobody can be behind.
    catch_up,               ///< Members that missed the decision to step take the step that `source` took.
    excuse,                 ///< Members that cannot follow `source` sit the round out.
    reduce_buckets,
    step,          ///< All hold the mean gradient, and take the step.
    skip,          ///< Nobody has samples to step on.
    adopt,         ///< The parameters of `source` are the ring's, with the mean of the members' buffers.
    reduce,        ///< Reduce the members' deltas.
    share_result,  ///< From `source`, so that the committer has the result.
    divide,        ///< Share out the partitions.
    await_rows,    ///< The committer fetches what the owners need.
    share_rows,    ///< The committer hands out the rows that it has fetched.
    look_up,       ///< Answer the members that wait for a lookup.
    gather_rows,   ///< The owners give the committer the rows that the round has touched.
  };

  Kind kind = Kind::await_aggregator;
  Rank source;
  Buckets buckets;
  bool afresh = false;  ///< The buckets begin a new attempt.
};

/// The sum of all gradients' weights.
std::uint64_t weight_of(std::span<const MemberState> states);

/// `states` is by rank.
NextOperation decide(std::span<const MemberState> states, Rank committer, job::Sync sync);

/// Whether `member` is to start its round with the optimiser state of `source`.
bool needs_state(const MemberState& member, const MemberState& source, job::Sync sync);

/// Whether `member` would go on stepping from other weights than `furthest`, and cannot catch up.
bool cannot_catch_up(const MemberState& member, const MemberState& furthest);

}  // namespace fedring::roles
