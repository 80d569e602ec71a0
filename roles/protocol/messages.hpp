// What trainers and the aggregator say to each other.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "job/columns.hpp"
#include "job/settings.hpp"
#include "job/tensors.hpp"
#include "roles/protocol/basics.hpp"
#include "roles/protocol/roster.hpp"
#include "roles/protocol/summary.hpp"

namespace fedring::roles {

// Through the broker. Each message states its sender's whole state, and is repeated for as long as it
// matters, so one that is lost, late or doubled does no harm. None is retained.

struct RingFault {
  ViewNumber view;
  TrainerId peer;
  std::string cause;
};

/// What decides whom a trainer can be in a ring with, and on which back ends.
struct Capabilities {
  std::string host;
  std::string gpu;  ///< Its UUID, or empty.
  bool tensors_on_gpu = false;
  std::optional<std::string> nccl_fault;  ///< Why it cannot use NCCL, worded to follow its id.
  std::string site;                       ///< Names the folder for its local tables, if it has any.
  std::optional<job::Columns> columns;    ///< Of its data, if the model takes them by position.
};

/// A trainer's heartbeat, its goodbye and its will.
struct TrainerHeartbeat {
  enum class State : std::uint8_t {
    alive,
    gathering,  ///< A middle aggregator that is not ready to be admitted.
    lost,       ///< The will: the broker lost the connection.
    left,       ///< It ended on purpose.
    declined,   ///< Its job file does not agree with the aggregator's.
  };

  TrainerId id;
  Incarnation incarnation;
  State state = State::alive;
  std::uint64_t sequence = 0;
  Incarnation aggregator;  ///< The one that it follows.
  ViewNumber view;         ///< Its view, if that aggregator has admitted it.
  std::string address;     ///< Where its ring-mates dial it.
  bool training = false;
  std::optional<job::Tensors> tensors;  ///< Only while it asks to be admitted.
  std::optional<Capabilities>
      capabilities;     ///< Likewise, and while its view is for an NCCL that it has lost.
  std::string nccl_id;  ///< For its view: the one that it has made or been sent.
  std::optional<RingFault> fault;
  std::string cause;
  std::optional<Roster> below;  ///< From a middle aggregator.
  bool able = true;             ///< Likewise: whether it has the rings for a commit.
};

/// The aggregator's heartbeat, its goodbye and its will.
struct AggregatorHeartbeat {
  enum class State : std::uint8_t { serving, gone, done, failed };

  Incarnation incarnation;
  RunId run;
  State state = State::serving;
  std::string address;  ///< Where shards dial it.
  job::Settings settings;
  Duration failure_timeout{};
  std::string cause;
  std::string realm;  ///< A middle aggregator's.
  bool tls = false;   ///< Whether it has a kit. Its driver fills that in.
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
  Round round;                  ///< The round that was open when it was made.
  std::vector<Member> members;  ///< In ring order.
  Rank committer;
  job::Backend backend = job::Backend::tcp;
  /// For NCCL. The first member makes it once it has the view, which is then sent again.
  std::string nccl_id;
  std::vector<std::string> shards;  ///< Where the committer dials each.
  Round joined;                     ///< When its newest member was admitted.

  [[nodiscard]] const Member& committing() const { return members[committer.value]; }
};

/// Tells one life of a trainer to end.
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
  enum class Word : std::uint8_t { stop };

  Word request = Word::stop;
};

/// How a job has ended. It is the one notice that is retained, for trainers that start too late. The job's
/// next aggregator clears it.
struct Ending {
  RunId run;
  Round round;               ///< The last.
  std::uint64_t rounds = 0;  ///< Of the job file. It is more than `round` if an operator has stopped the job.
  job::Settings settings;
  std::vector<TrainerId> members;      ///< At the end of a job that was stopped or has failed.
  std::optional<std::string> failure;  ///< Its cause.
};

using Notice = std::variant<AggregatorHeartbeat, View, Refusal, Handshake, Ending>;

// On an uplink, in order and beside the tensors, so that the broker is not in a round's critical path. An
// uplink has a connection to each shard. A committer says the same on all, and each carries that shard's
// slices.

/// How far a transfer got on one connection before it dropped. The drivers fill these in, and carry on from
/// there.
struct Unfinished {
  std::uint64_t tag = 0;  ///< An upload's serial, a model's edition, or the hash of frozen tensors.
  std::uint64_t slices = 0;
};

/// A committer's first message. The drivers fill in all that follows `held`.
struct Hello {
  TrainerId id;
  Incarnation incarnation;
  BaseVersion held;          ///< The newest model that it has.
  std::uint64_t frozen = 0;  ///< The hash of the frozen tensors that it has.
  std::vector<Unfinished> downloads;
  std::optional<std::uint64_t> slices_moved;  ///< Of its unfinished transfers, on all connections.
  std::uint64_t kept = 0;                     ///< As in `DeltaBase`.
  std::string via = "tcp";                    ///< How it has come. It does not travel.
};

/// Where uplinks are compressed: the hash of a model that the committer's driver can add a code to.
struct DeltaBase {
  std::uint64_t model = 0;
};

/// A shard's first message to the lead.
struct RegisterShard {
  std::uint64_t shard = 0;
  std::uint64_t shards = 0;
  Incarnation incarnation;
  Incarnation coordinator;  ///< The one that it means.
  job::Settings settings;
  std::string address;  ///< Where committers dial it.
  Incarnation folder;   ///< The lead that has claimed its output folder.
};

/// For each live tensor, when a forward pass needs it. Tensors with lower numbers are sent first.
struct Priorities {
  std::vector<std::uint64_t> of_tensors;
};

/// Followed by the first model.
struct InitialWeights {};

/// Followed by a gradient, as it is made. It counts only if a commit with the same serial follows.
struct BeginCommit {
  BaseVersion base_version;
  CommitSerial serial;
  std::uint64_t samples = 0;
};

/// Followed by the ring's mean change or gradient, if the summary has samples and they were not pledged.
struct Commit {
  BaseVersion base_version;
  CommitSerial serial;
  Summary summary;
  std::optional<Phases> phases;
};

// Only the drivers see the next two. Each shard gets its own, with the rows of its partitions.

/// Where the model has tables, a commit with samples is whole once this has followed it, with the rows that
/// it has touched or their gradients.
struct RowUpdate {
  CommitSerial serial;
};

/// Asks for the stored rows in these partitions that have changed, or else for the values of its keys.
struct Query {
  QuerySerial serial;
  BaseVersion base_version;
  BaseVersion since;
  job::Partitions partitions;
};

using Upstream = std::variant<Hello, RegisterShard, Priorities, DeltaBase, InitialWeights, BeginCommit,
                              Commit, RowUpdate, Query>;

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
  return AnnouncedUpload{commit->serial, commit->base_version, !commit->summary.shares.empty()};
}

// From each shard. Only the committer's driver sees these three.

/// The answer to a hello.
struct HelloReply {
  std::optional<Unfinished> upload;
};

/// Followed by the shard's slices of that edition, unless they follow an earlier message or the committer
/// holds them. Those of the frozen tensors go first, to a committer that has others.
struct ModelPart {
  enum class State : std::uint8_t {
    provisional,  ///< It may yet be withdrawn, by another edition. Of its basis only the round is known.
    settled,
    held,
  };

  CandidateVersion candidate;
  BaseVersion base_version;
  std::uint64_t frozen = 0;
  State state = State::settled;
  std::uint64_t delta_base =
      0;  ///< If the parameters come as a code, the hash of the model that it is added to.
};

/// To a query, with the rows.
struct Answer {
  QuerySerial serial;
  bool current = true;         ///< Otherwise another round is open, and there are no rows.
  job::Partitions partitions;  ///< Those that it had room for.
};

// From the lead.

struct InitialWeightsRequest {};

/// The committer's driver passes it on once the round's model has come from every shard.
struct Open {
  BaseVersion base_version;
  ViewNumber view;  ///< The round is for this view or a later one.
  bool released = false;
  bool committed = false;             ///< The ring's commit is in already.
  std::optional<Duration> time_left;  ///< Until the round's deadline.
  Round counted;                      ///< The one that the ring had begun its last folded commit in.
  bool continued = false;  ///< It is an earlier round, which the ring may go on with. No model comes.
  KeptCheckpoints checkpoints;
};

/// The round waited for a checkpoint, and training may now start.
struct Release {
  Round round;
  KeptCheckpoints checkpoints;
};

/// The commit has arrived. It tells the committer how long committing takes.
struct Receipt {};

using Downstream = std::variant<HelloReply, ModelPart, Answer, InitialWeightsRequest, Open, Release, Receipt>;

}  // namespace fedring::roles
