// How a ring agrees on what to do next.
//
// Before every transfer the members hold a roll call: each tells all the others its position. All then apply
// `decide` to the same positions, and so reach the same verdict. Nothing is assumed about how the positions
// came about. That is why there is no recovery code: a newcomer, a member that ran out of data and a member
// whose transfer was cut short by a death are all just behind, and catch up from whoever is ahead.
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
  Round counted;  ///< The round of the ring's last commit that was folded.
  KeptCheckpoints checkpoints;

  bool operator==(const Offer&) const = default;
};

/// A gradient reduction. A view finishes each step at most once, so equal steps had equal results.
struct Step {
  std::uint64_t count = 0;  ///< Within the round.
  ViewNumber view;

  bool operator==(const Step&) const = default;
};

/// Names a residual by the commit that left it: that commit's round, and the view in which the ring made it.
struct ResidualVersion {
  Round round;
  ViewNumber view;
  bool operator==(const ResidualVersion&) const = default;
};

/// Describes an optimiser's state.
struct StateStamp {
  Round round;              ///< The last that it was trained in.
  std::uint64_t steps = 0;  ///< The ring's steps that it took in that round.
  std::uint64_t hash = 0;
  std::uint64_t bytes = 0;
  bool fresh = false;  ///< It is a program's first state or was read from disk, and has not trained since.
};

enum class TrainingStatus : std::uint8_t {
  ready,     ///< Has the round's model and has not started.
  training,  ///< The user's thread is at work.
  stepping,  ///< It has a gradient, or the first buckets of one.
  trained,
  excused,  ///< Came too late to follow this round's steps.
};

/// By number, in order.
using Buckets = std::vector<std::uint64_t>;

/// How far a member's gradient has come.
struct Gradient {
  std::uint64_t weight = 0;   ///< In the mean. With 0 it adds nothing.
  std::uint64_t samples = 0;  ///< Those behind it that no earlier step has counted.
  bool complete = true;
  Buckets filled;
  Buckets reduced;                     ///< In the attempt that it last took part in.
  std::uint64_t attempted_weight = 0;  ///< That of all members in that attempt.
};

/// Partitions that their owner does not have as they were at the start of the round.
struct Need {
  BaseVersion since;  ///< The round at whose start it has them, or none.
  job::Partitions partitions;
};

/// How a member stands with the rows of tables that are on the ring.
struct RowStatus {
  bool divided = false;  ///< It knows who owns what, in this view and round.
  ViewNumber owner_in;   ///< The last view of this round in which it was one, if any.
  std::vector<Need> needs;
  std::optional<job::Partitions> delivery;  ///< From the committer: those that it has fetched.
  bool gathered = false;                    ///< Likewise: its result has the touched rows.
  Step applied;                             ///< The last step that its rows have taken.
};

struct MemberState {
  std::optional<Offer> offer;         ///< Only from the committer.
  std::optional<Duration> time_left;  ///< Likewise: until the ring must reduce, to meet the deadline.
  BaseVersion fetched;                ///< A model that it holds for a round to come.
  BaseVersion base_version;           ///< The round that all the rest is about.
  TrainingStatus status = TrainingStatus::ready;
  bool overdue = false;           ///< The time has run out, by its own clock.
  std::optional<Report> report;   ///< Once trained.
  std::optional<Summary> result;  ///< Once it holds the ring's change.

  // When gradients are reduced:
  std::optional<Gradient> gradient;  ///< While stepping.
  Step applied;                      ///< The last step that it took.
  Step attempted;                    ///< The last reduction that it gave a gradient to.
  std::vector<Share> stepped;        ///< Once it has a finite change, whose samples are in it.

  StateStamp optimizer;
  ResidualVersion residual;

  bool asks = false;  ///< The user's thread waits for a lookup.
  std::optional<RowStatus> row_status;
};

struct NextOperation {
  enum class Kind : std::uint8_t {
    await_aggregator,
    await_training,
    share_model,            ///< From `source`, the committer.
    begin_round,            ///< Drop the old round's work, and take up the offered round.
    share_residual,         ///< From `source`, for those that have missed a commit.
    share_state,            ///< The optimiser state of `source`, for those that need it.
    start,                  ///< Those that are ready start training.
    begin_round_and_start,  ///< Both at once, where nobody can be behind.
    catch_up,               ///< Those that missed the word take the step that `source` took.
    excuse,                 ///< Those that cannot follow `source` sit the round out.
    reduce_buckets,
    step,          ///< All hold the mean gradient, and take the step.
    skip,          ///< Nobody has samples to step on.
    adopt,         ///< The parameters of `source` are the ring's, with the mean of the members' buffers.
    reduce,        ///< Reduce the members' changes.
    share_result,  ///< From `source`, so that the committer has it.
    divide,        ///< Share out the partitions.
    await_rows,    ///< The committer fetches what the owners need.
    share_rows,    ///< It hands out what it has fetched.
    look_up,       ///< Answer those that ask.
    gather_rows,   ///< The owners give the committer the rows that the round has touched.
  };

  Kind kind = Kind::await_aggregator;
  Rank source;
  Buckets buckets;
  bool afresh = false;  ///< The buckets begin a new attempt.
};

/// The sum of all gradients' weights.
std::uint64_t weight_of(std::span<const MemberState> ring);

NextOperation decide(std::span<const MemberState> ring, Rank committer, job::Sync sync);

/// Whether `member` is to start its round with the optimiser state of `source`.
bool needs_state(const MemberState& member, const MemberState& source, job::Sync sync);

/// Whether `member` would go on stepping from other weights than `leader`, and cannot be brought level.
bool has_strayed(const MemberState& member, const MemberState& leader);

}  // namespace fedring::roles
