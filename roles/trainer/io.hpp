// The inputs and actions of a trainer's machines.
#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "roles/protocol/messages.hpp"
#include "roles/protocol/state_exchange.hpp"

namespace fedring::roles::trainer {

/// Names one handing of a round to the user's thread, so that late answers about an earlier round can be
/// ignored.
using Ticket = Number<struct TicketKind>;
/// Pairs a `FetchRows` with its `RowsFetched`.
using FetchSerial = Number<struct FetchKind>;

struct OptimizerState {
  StateStamp stamp;
  StateId bytes;
  bool borrowed = false;  ///< The state came from another member of the ring.
};

// Inputs from the broker.
struct Noticed {
  Notice notice;
};

// Inputs from the ring. Each answers the one operation that is under way.
struct StatesExchanged {
  ViewNumber view;
  std::vector<MemberState> members;
};
struct Transferred {
  ViewNumber view;
  std::variant<std::monostate, ModelId, UpdateId, GradientId, ResidualId, StateId, RowsId> outcome;
};
struct RingBroke {
  ViewNumber view;
  Rank peer;
  std::string cause;
};

/// The process group has lost a rank.
struct GroupBroke {
  std::string cause;
};

struct NcclIdMade {
  ViewNumber view;
  std::string id;
};
/// NCCL has failed in a way that an error of one operation does not cover.
struct NcclLost {
  enum class Extent : std::uint8_t {
    communicator,  ///< A new communicator may work.
    library,       ///< This process can make no more calls to NCCL.
    gpu,           ///< NCCL still holds the GPU, so this process cannot train either.
  };

  Extent extent = Extent::communicator;
  std::string cause;
};

// Inputs from the uplink. None arrives from a connection that was hung up or replaced.
struct Told {
  Downstream message;
  ModelId model;  ///< With an Open, unless the committer holds that model already.
  Duration download_time{};
  Bytes model_digest;  ///< With `model`, under secure aggregation.
};
struct UplinkLost {
  std::string cause;  ///< Begins with the address.
};

/// Answers a `FetchRows`.
struct RowsFetched {
  FetchSerial serial;
  job::Partitions partitions;  ///< Empty if the fetch has failed.
  FetchedRowsId rows;
};

// Inputs from the site's disk.
/// Answers a `Restore`. Whatever was not found is empty.
struct Restored {
  BaseVersion base_version;
  std::optional<OptimizerState> state;
  StateId saved;  ///< All that the user's thread saved, for that thread to load.
  ResidualId residual;
  ResidualVersion residual_version;
};
/// What privacy needs to know of a ring's delta.
struct DeltaSize {
  Magnitudes largest;
  double norm = 0;  ///< The L2 norm of the parameters' part.
  std::uint64_t hash = 0;
};
/// Answers an `Encode`.
struct Encoded {
  UpdateId update;
  ResidualId residual;  ///< The ring's next residual, if this update counts.
  DeltaSize size;       ///< If the job has privacy.
};

// Inputs from the user's thread.
/// The user's thread has finished a batch since the last tick.
struct Advanced {};
/// This input may come several times for one gradient, with more buckets each time.
struct GradientReady {
  Ticket ticket;
  std::uint64_t weight = 0;
  std::uint64_t samples = 0;  ///< The samples that no earlier gradient has counted.
  bool finite = true;
  GradientId gradient;
  Buckets filled;
  bool complete = true;
};
/// The gradient that was begun will not be completed.
struct GradientWithdrawn {
  Ticket ticket;
};
/// Where a round is one step: the user's thread has begun the gradient that will be its commit. That gradient
/// replaces any earlier one.
struct CommitBegun {
  Ticket ticket;
  std::uint64_t samples = 0;
  UpdateId update;  ///< Still being filled.
};
/// The user's thread waits for a lookup.
struct RowsWanted {
  Ticket ticket;
  RowsId keys;
};
/// The driver passes this input on only once the trainer's state is saved, so no checkpoint can be ahead of
/// the saved state.
struct Trained {
  Ticket ticket;
  Report report;
  UpdateId update;               ///< None if the trainer's parameters are not finite.
  OptimizerState state;          ///< With streaming, only a round's end has one.
  std::optional<Summary> below;  ///< From a middle aggregator, whose update is that of other trainers.
  /// With streaming: the user's thread trains on without the next `Train`, until it sends `Blocked`.
  bool trains_on = false;
};
/// The user's thread can make no further step before the next `Train`.
struct Blocked {
  Ticket ticket;
};

using Input =
    std::variant<Tick, BrokerUp, BrokerDown, Stop, Noticed, StatesExchanged, Transferred, RingBroke,
                 GroupBroke, NcclIdMade, NcclLost, Told, UplinkLost, RowsFetched, Advanced, GradientReady,
                 GradientWithdrawn, CommitBegun, RowsWanted, Trained, Blocked, Restored, Encoded>;
/// How a driver's parts give the machine an input.
using Feed = std::function<void(const Input&)>;

struct Announce {
  TrainerHeartbeat heartbeat;
};

/// Cancels whatever the old ring was doing.
struct FormRing {
  View view;
  Rank rank;
};
/// Gives the ring the id for its NCCL communicator.
struct SetNcclId {
  std::string id;
};
struct LeaveRing {};
struct ExchangeState {
  MemberState state;
};
/// Gives every member the tensors of `source`.
template <class Id>
struct Broadcast {
  Rank source;
  Id tensors;               ///< Only at the source.
  std::uint64_t bytes = 0;  ///< For an optimiser's state, whose size no layout gives.
  std::uint64_t fragment =
      0;    ///< Of an update, or of a model that has a `base`. The other bytes do not travel.
  Id base;  ///< This member's last model, if every member has that model.
};
/// Sums the weighted floats of the members' updates. Single integers take the maximum, and integer arrays the
/// values of one member.
struct ReduceUpdates {
  /// The tensors to reduce. With any scope but `all`, each member has an update. That update becomes the
  /// result, with those tensors replaced.
  enum class Scope : std::uint8_t {
    all,
    buffers,    ///< The members' parameters are equal already.
    unsharded,  ///< The tensors that every member holds whole.
  };

  UpdateId update;    ///< None to add nothing.
  double weight = 0;  ///< For parameters.
  double buffer_weight = 0;
  bool gives_arrays = false;  ///< The ring takes its integer arrays from this member.
  Scope scope = Scope::all;
  std::uint64_t fragment = 0;
};
/// Sums some buckets of the members' weighted gradients.
struct ReduceBuckets {
  GradientId gradient;  ///< None to add nothing.
  double weight = 0;
  Buckets buckets;
  GradientId sum;  ///< Where earlier buckets of the attempt went, if there were any.
};

// LookUp, ShareRows and GatherRows are operations of the ring too. Each is answered with `Transferred`.

/// The answer has the rows for `keys`, or nothing if the aggregator did not give them.
struct LookUp {
  BaseVersion base_version;
  RowsId keys;  ///< None if this member only answers.
};
/// The owners store what the committer has fetched.
struct ShareRows {
  BaseVersion base_version;
  job::Partitions partitions;
  FetchedRowsId rows;  ///< Only at the committer.
};
/// The committer saves the rows of local tables. Its answer is the update, with the other tables' rows.
struct GatherRows {
  BaseVersion base_version;
  ViewNumber stamp;  ///< The view of the round's last step, which tells one training of a round from another.
  Round saved;
  UpdateId update;
};

/// A member forgets the rows that are no longer its own.
struct DivideRows {
  std::vector<Rank> owners;  ///< By partition.
  Rank rank;
  bool new_round = false;  ///< The member also drops the last round's dirty rows.
};
/// Applies the row gradients that came with the last reduction.
struct StepRows {
  Round round;
  std::uint64_t step = 0;
};
/// Fetches rows from the aggregator, and for local tables from the site's folder. The answer may have only
/// some of the partitions.
struct FetchRows {
  FetchSerial serial;
  BaseVersion base_version;
  Need need;
  KeptCheckpoints checkpoints;  ///< The rows of local tables follow the job back to these.
};

// The next three actions are for the site's disk, and are carried out in order.

/// Reads the state that the trainer had before the round, and the residual of the commit that last counted.
struct Restore {
  BaseVersion base_version;
  Round counted;
  KeptCheckpoints checkpoints;
};
/// The round has begun. Removes the saved states that neither this round nor one of the checkpoints could
/// need.
struct Retain {
  BaseVersion base_version;
  Round counted;
  KeptCheckpoints checkpoints;
};
/// Runs the uplink's stage over the ring's mean, and saves the next residual as `version`. If the job has
/// privacy, it measures the mean instead.
struct Encode {
  UpdateId update;
  ResidualId residual;
  ResidualVersion version;
};

/// A model and the round that it is for.
struct HeldModel {
  BaseVersion base_version;
  ModelId model;  ///< None once the ring has no more use for the model.
  Bytes digest;   ///< As in `Offer::model_digest`.
};

/// Replaces the uplink. A `Tell` that comes before the uplink has connected waits.
struct Dial {
  std::vector<std::string> shards;
  ViewNumber view;
  HeldModel held;  ///< With streaming, the downloads can begin from this model.
};
struct Tell {
  Upstream message;
  UpdateId update;
  double scale = 1;  ///< The update is multiplied by this as it is sent, which clips it.
  std::optional<secure::Masking> masking;
};
struct HangUp {};

/// Hands a round to the user's thread, in place of any round that the thread has.
struct Train {
  Ticket ticket;
  BaseVersion base_version;
  ModelId model;
  OptimizerState state;
  bool alone = false;  ///< The ring has no other member, so its gradient need not wait for a reduction.
  StateId saved;       ///< From `Restored`, if the user's thread is to load that state. Given only once.
  LastEval last_eval;
  /// With streaming: the ring steps together, and this member's local weights are not those of all others.
  bool drops_local_weights = false;
  LastFragment last_fragment{};
};
/// Over all members that took part in a step.
struct StepSums {
  std::uint64_t weight = 0;
  std::uint64_t samples = 0;
  std::uint64_t members = 0;
};
struct ApplyGradient {
  Ticket ticket;
  GradientId gradient;  ///< None if no member had a finite gradient. The step is then skipped.
  StepSums totals;
};
struct GiveRows {
  Ticket ticket;
  RowsId rows;
};
/// The round will go on without this trainer's further work.
struct Abandon {
  Ticket ticket;
};

/// A `Log` that an operator should not overlook.
struct Warn {
  std::string text;
};

using Action =
    std::variant<Announce, FormRing, SetNcclId, LeaveRing, ExchangeState, Broadcast<ModelId>,
                 Broadcast<UpdateId>, Broadcast<ResidualId>, Broadcast<StateId>, ReduceUpdates, ReduceBuckets,
                 LookUp, ShareRows, GatherRows, DivideRows, StepRows, FetchRows, Dial, Tell, HangUp, Train,
                 ApplyGradient, GiveRows, Abandon, Restore, Retain, Encode, Log, Warn, Exit>;
using Actions = std::vector<Action>;

/// A ring's finished round.
struct Result {
  Summary summary;
  UpdateId update;  ///< None if the summary has no samples.
  CommitSerial serial;
  ResidualId residual;  ///< The ring's next residual, if this result counts.
  DeltaSize size;
};

/// A result that a ring of one is still making.
struct PendingResult {
  std::uint64_t samples = 0;
  UpdateId update;
  CommitSerial serial;
};

}  // namespace fedring::roles::trainer
