// The messages between trainers and their aggregator.
//
// Membership travels through the MQTT broker: trainers send heartbeats, and the aggregator sends *notices*.
// Rounds travel on each committer's *uplink*, as `Upstream` and `Downstream` messages.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "job/columns.hpp"
#include "job/settings.hpp"
#include "job/tensors.hpp"
#include "roles/protocol/basics.hpp"
#include "roles/protocol/requests.hpp"
#include "roles/protocol/roster.hpp"
#include "roles/protocol/summary.hpp"

namespace fedring::roles {

// Through the broker. Each message states its sender's whole state, and is repeated for as long as it
// matters. So a message that is lost, late or doubled does no harm. Only an Ending is retained.

/// A member's report that its link to `peer` has broken.
struct RingFault {
  ViewNumber view;
  TrainerId peer;
  std::string cause;
};

/// A program's own process group, as under DistributedDataParallel or FSDP. Its ranks are the trainers 0 to
/// `size` - 1 of one realm, and they are admitted and dropped together.
struct GroupIdentity {
  Incarnation id;  ///< Tells one start of the group from another.
  std::uint64_t size = 0;
  bool syncs_gradients = false;  ///< The ranks average their gradients themselves.
  bool is_sharded = false;       ///< Each rank holds only a part of the model.

  bool operator==(const GroupIdentity&) const = default;
};

/// What decides whom a trainer can be in a ring with, and on which back ends.
struct Capabilities {
  std::string host;
  std::string gpu;  ///< The GPU's UUID, or empty.
  bool tensors_on_gpu = false;
  /// Why the trainer cannot use NCCL, worded to follow the trainer's id.
  std::optional<std::string> nccl_fault;
  std::string site;                     ///< Names the folder for the trainer's local tables, if it has any.
  std::optional<job::Columns> columns;  ///< Of the trainer's data, if the model takes them by position.
  std::optional<GroupIdentity> group;
  std::optional<job::ConfigFiles>
      config;  ///< Of the trainer's model, for exports. The first trainer's is kept.
};

/// A trainer's heartbeat. The same message is its goodbye, and its MQTT will.
struct TrainerHeartbeat {
  enum class State : std::uint8_t {
    alive,
    gathering,  ///< A script before its loop, or a middle aggregator that is not ready to be admitted.
    lost,       ///< The will: the broker lost the connection.
    left,       ///< The trainer ended on purpose.
    declined,   ///< The trainer's job file does not agree with the aggregator's.
  };

  TrainerId id;
  Incarnation incarnation;
  State state = State::alive;
  std::uint64_t sequence = 0;
  Incarnation aggregator;  ///< The aggregator that the trainer follows.
  ViewNumber view;         ///< The trainer's view, if that aggregator has admitted it.
  std::string address;     ///< Where the other members of the ring dial the trainer.
  bool training = false;
  std::optional<job::Tensors> tensors;  ///< Only while the trainer asks to be admitted.
  /// Sent with `tensors`, and also while the view's back end is NCCL and the trainer has lost NCCL.
  std::optional<Capabilities> capabilities;
  std::string nccl_id;  ///< The NCCL id of the view, once the trainer has made or received it.
  std::optional<RingFault> fault;
  std::string cause;
  std::optional<Roster> below;  ///< A middle aggregator's own trainers.
  bool able = true;             ///< Whether a middle aggregator has enough rings to make a commit.
  /// The trainer's round, once the trainer is too far into it to take part in any more of its sums.
  std::optional<Round> past_sums;
};

/// Tells the sites' agents of a job that they are to start the trainers of.
struct JobOffer {
  /// In the order in which sites prefer jobs.
  enum class State : std::uint8_t {
    training,  ///< The job has a quorum.
    waiting,   ///< The sites that are heard would make a quorum.
    stalled,
  };

  std::string federation;
  State state = State::waiting;
};

/// The aggregator's heartbeat. The same message is its goodbye, and its MQTT will.
struct AggregatorHeartbeat {
  enum class State : std::uint8_t { serving, gone, done, failed };

  Incarnation incarnation;
  RunId run;
  State state = State::serving;
  std::string address;  ///< Where shard workers dial the coordinator.
  job::Settings settings;
  Duration failure_timeout{};
  std::string cause;
  std::string realm;  ///< Empty for the root.
  bool tls = false;   ///< Whether the aggregator has a kit. The driver fills this in.
  std::optional<JobOffer> offer;
};

struct Member {
  TrainerId id;
  Incarnation incarnation;
  std::string address;
  std::string host;
};

/// A ring's membership. A trainer that is sent a view without itself in it has been dropped.
struct View {
  Incarnation aggregator;
  ViewNumber number;
  Round round;                  ///< The round that was open when the view was made.
  std::vector<Member> members;  ///< In ring order.
  Rank committer;
  job::Backend backend = job::Backend::tcp;
  /// The first member makes the NCCL id once it has the view. The aggregator then sends the view again.
  std::string nccl_id;
  std::vector<std::string> shards;  ///< The address at which the committer dials each shard.
  Round joined;                     ///< The round in which the newest member was admitted.

  [[nodiscard]] const Member& committing() const { return members[committer.value]; }
};

/// Tells one incarnation of a trainer to end.
struct Refusal {
  Incarnation trainer;
  bool bad_input = false;
  std::string cause;
};

/// The answer to each heartbeat of a middle aggregator that is gathering.
struct Handshake {
  std::optional<job::Tensors> tensors;  ///< The model's, if they are known.
  bool urgent = false;                  ///< The job waits no longer for trainers that have yet to be started.
};

/// From an operator: the open round is to be the last.
struct StopRequest {
  enum class Kind : std::uint8_t { stop };

  Kind request = Kind::stop;
};

/// How a job has ended. This is the only notice that the broker retains, for trainers that start too late.
/// The job's next aggregator clears the notice.
struct Ending {
  RunId run;
  Round round;               ///< The last finished round.
  std::uint64_t rounds = 0;  ///< As in the job file. More than `round` if the job has ended early.
  job::Settings settings;
  std::vector<TrainerId> members;      ///< At the end of a job that was stopped or has failed.
  std::optional<std::string> failure;  ///< The cause, if the job has failed.
};

using Notice = std::variant<AggregatorHeartbeat, View, Refusal, Handshake, Ending, RunConfig, SumReply>;

// On an uplink. These messages travel in order and beside the tensors, so that the broker is not in a round's
// critical path. An uplink has one connection to each shard. A committer sends the same messages on every
// connection, and each connection carries its shard's slices.

/// How far a transfer got on one connection before the connection dropped. The drivers fill this in, and
/// resume the transfer from there.
struct Unfinished {
  std::uint64_t tag =
      0;  ///< An upload's serial, a model's candidate version, or the digest of frozen tensors.
  std::uint64_t slices = 0;
};

/// A committer's first message. The drivers fill in all that follows `held`.
struct Hello {
  TrainerId id;
  Incarnation incarnation;
  BaseVersion held;          ///< The newest model that the committer has, or has no more use for.
  std::uint64_t frozen = 0;  ///< The digest of the committer's frozen tensors.
  std::vector<Unfinished> downloads;
  std::optional<std::uint64_t> slices_moved;  ///< Of the unfinished transfers, on all connections.
  std::uint64_t kept = 0;                     ///< The same hash as `DeltaBase::model`.
  std::string via = "tcp";                    ///< The connection's transport. The receiver fills this in.
};

/// The hash of a model that the committer's driver has kept, so that it needs only what has changed since.
struct DeltaBase {
  std::uint64_t model = 0;
};

/// A shard worker's first message to the coordinator.
struct RegisterShard {
  std::uint64_t shard = 0;
  std::uint64_t shards = 0;
  Incarnation incarnation;
  Incarnation coordinator;  ///< The coordinator that the worker means to register with.
  job::Settings settings;
  std::string address;  ///< Where committers dial the worker.
  Incarnation folder;   ///< The coordinator that has claimed the worker's output folder.
};

/// For each live tensor, when a forward pass needs it. Tensors with lower numbers are sent first.
struct Priorities {
  std::vector<std::uint64_t> of_tensors;
};

/// Followed by the trainer's initial weights.
struct InitialWeights {
  std::uint64_t frozen = 0;  ///< As in `Hello::frozen`. The driver fills this in.
};

/// Begins a pending commit, and is followed by a gradient while backward still makes it. The gradient counts
/// only if a Commit with the same serial follows.
struct BeginCommit {
  BaseVersion base_version;
  CommitSerial serial;
  std::uint64_t samples = 0;
};

/// Followed by the ring's mean delta or gradient, unless the summary has no samples or the tensors have
/// already followed a BeginCommit.
struct Commit {
  BaseVersion base_version;
  CommitSerial serial;
  Summary summary;
  std::optional<Phases> phases;
  /// Set under secure aggregation, where no tensors follow and the summary's pooled metrics have no counts.
  /// The masked delta comes after a BeginCommit, whose serial is the number of the attempt.
  std::optional<Magnitudes> bounds;
};

// Only the drivers see the next two messages. Each shard gets a message of its own, with the rows of that
// shard's partitions.

/// Where the model has tables, a commit with samples is whole only once this message has followed it. The
/// message brings the rows that the round has touched, or their gradients.
struct RowUpdate {
  CommitSerial serial;
};

/// Asks for the stored rows in `partitions` that have changed after `since`, or else for the values of the
/// keys that come with the query.
struct Query {
  QuerySerial serial;
  BaseVersion base_version;
  BaseVersion since;
  job::Partitions partitions;
};

using Upstream = std::variant<Hello, RegisterShard, Priorities, DeltaBase, InitialWeights, BeginCommit,
                              Commit, RowUpdate, Query, secure::Reply>;

struct AnnouncedUpload {
  CommitSerial serial;       ///< None for initial weights.
  BaseVersion base_version;  ///< None for initial weights.
  bool has_tensors = true;
};

/// Empty unless the message is an InitialWeights, a BeginCommit or a Commit.
inline std::optional<AnnouncedUpload> upload_announced_by(const Upstream& message) {
  if (std::holds_alternative<InitialWeights>(message)) return AnnouncedUpload{};
  if (const auto* begun = std::get_if<BeginCommit>(&message))
    return AnnouncedUpload{begun->serial, begun->base_version};
  const auto* commit = std::get_if<Commit>(&message);
  if (commit == nullptr) return std::nullopt;
  return AnnouncedUpload{commit->serial, commit->base_version,
                         !commit->summary.shares.empty() && !commit->bounds};
}

// From each shard. Only the committer's driver sees the next three messages.

/// The answer to a hello.
struct HelloReply {
  std::optional<Unfinished> upload;
};

/// The key under which one shard's slices of one candidate version travel.
using ModelKey = std::array<std::uint64_t, 4>;

/// Followed by the shard's slices of `candidate`, unless the slices follow an earlier message or the
/// committer holds them. If the committer has other frozen tensors, the slices of the job's frozen tensors
/// follow too.
struct ModelPart {
  enum class State : std::uint8_t {
    /// Another candidate version may yet replace this one. Of `base_version`, only the round is known.
    provisional,
    settled,  ///< The model of the open round.
    held,     ///< The committer has this model already.
  };

  CandidateVersion candidate;
  BaseVersion base_version;
  std::uint64_t frozen = 0;
  State state = State::settled;
  /// If an encoded delta, a masked sum or one fragment comes, the hash of the model that it changes.
  std::uint64_t delta_base = 0;
  bool is_encrypted = false;    ///< Of the live slices. roles/shard/dispatcher.hpp says why.
  std::optional<ModelKey> key;  ///< Never in a provisional part.
  /// For the slices that have come as a masked sum. Never in a provisional part.
  std::optional<secure::Unmasking> unmasking;
  std::uint64_t fragment = 0;  ///< With `delta_base`, only this fragment's slices come.
};

/// The answer to a Query, with the rows.
struct Answer {
  QuerySerial serial;
  bool current = true;         ///< Otherwise another round is open, and there are no rows.
  job::Partitions partitions;  ///< The partitions that the answer had room for.
};

// From the coordinator.

struct InitialWeightsRequest {};

/// Opens a round. The committer's driver passes this message on once the round's model has come from every
/// shard.
struct Open {
  BaseVersion base_version;
  ViewNumber view;                    ///< The round is for this view or a later one.
  bool released = false;              ///< Training may start. Otherwise a Release follows.
  bool committed = false;             ///< The ring's commit has counted already.
  std::optional<Duration> time_left;  ///< Until the round's deadline.
  Round counted;           ///< The round in which the ring began its last commit that was aggregated.
  bool continued = false;  ///< This is an earlier round, which the ring may go on with. No model comes.
  KeptCheckpoints checkpoints;
  LastEval last_eval;
  std::optional<BaseVersion> counted_fragment;  ///< As `counted`, for the ring's commits of fragments.
  LastFragment last_fragment{};
};

/// The round waited for a checkpoint, and training may now start.
struct Release {
  Round round;
  KeptCheckpoints checkpoints;
};

/// The commit has arrived. The committer learns from this message how long committing takes.
struct Receipt {};

using Downstream = std::variant<HelloReply, ModelPart, Answer, InitialWeightsRequest, Open, Release, Receipt,
                                secure::Request>;

}  // namespace fedring::roles
