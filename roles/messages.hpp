// What trainers and the aggregator say to each other.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "job/settings.hpp"
#include "job/tensors.hpp"
#include "roles/basics.hpp"
#include "roles/summary.hpp"

namespace fedring::roles {

// Through the broker. Each message states its sender's whole state, and is repeated for as long as it
// matters, so one that is lost, late or doubled does no harm. None is retained.

struct RingFault {
  ViewNumber view;
  TrainerId peer;
  std::string cause;
};

/// What decides which back ends a trainer can be in a ring on.
struct Equipment {
  std::string host;
  std::string gpu;  ///< Its UUID, or empty.
  bool tensors_on_gpu = false;
  std::optional<std::string> nccl_fault;  ///< Why it cannot use NCCL, worded to follow its id.
};

/// A trainer's heartbeat, its goodbye and its will.
struct Presence {
  enum class State : std::uint8_t {
    alive,
    lost,      ///< The will: the broker lost the connection.
    left,      ///< It ended on purpose.
    declined,  ///< Its job file does not agree with the aggregator's.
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
  std::optional<Equipment> equipment;   ///< Likewise.
  std::string nccl_id;                  ///< For its view: the one that it has made or been sent.
  std::optional<RingFault> fault;
  std::string cause;
};

/// The aggregator's heartbeat, its goodbye and its will.
struct Beacon {
  enum class State : std::uint8_t { serving, gone, done, failed };

  Incarnation incarnation;
  RunId run;
  State state = State::serving;
  std::string address;  ///< Where committers dial it.
  job::Settings settings;
  Duration failure_timeout{};
  std::string cause;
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
};

/// Tells one life of a trainer to end.
struct Refusal {
  Incarnation trainer;
  bool bad_input = false;
  std::string cause;
};

using Notice = std::variant<Beacon, View, Refusal>;

// On an uplink, in order and beside the tensors, so that the broker is not in a round's critical path.

/// How far a transfer of tensors got before its link dropped. The drivers fill these in, and carry on from
/// there.
struct Unfinished {
  Basis basis;
  std::uint64_t bytes = 0;
};

/// A committer's first message.
struct Hello {
  TrainerId id;
  Incarnation incarnation;
  Basis held;  ///< The newest model that it has.
  std::optional<Unfinished> download;
  std::uint64_t frozen = 0;  ///< The hash of the frozen tensors that it has. The driver fills it in.
};

/// Followed by the first model.
struct Seed {
  std::uint64_t from = 0;  ///< The offset that it starts at.
};

/// Followed by the ring's mean change, if the summary has samples.
struct Commit {
  Basis basis;
  Summary summary;
  std::uint64_t from = 0;  ///< The offset that the change starts at.
};

using Upstream = std::variant<Hello, Seed, Commit>;

struct SeedRequest {
  std::uint64_t from = 0;
};

/// Followed by the model, unless the committer holds it.
struct Open {
  Basis basis;
  ViewNumber view;  ///< The round is for this view or a later one.
  bool with_model = false;
  bool released = false;
  bool committed = false;             ///< The ring's commit is in already.
  std::optional<Duration> time_left;  ///< Until the round's deadline.
  std::uint64_t from = 0;             ///< The offset that the model starts at.
  std::optional<Unfinished> upload;
};

/// The model that the open round starts from is safe on disk, so training may start.
struct Release {
  Round round;
};

/// The commit has arrived. It tells the committer how long committing takes.
struct Receipt {};

/// Followed by the model's frozen tensors. It goes before the model, to a committer that has others, and only
/// the drivers see it.
struct FrozenPart {
  std::uint64_t hash = 0;
  std::uint64_t from = 0;

  /// What names it as an unfinished download.
  [[nodiscard]] Basis basis() const { return {.model_hash = hash}; }
};

using Downstream = std::variant<SeedRequest, Open, Release, Receipt, FrozenPart>;

}  // namespace fedring::roles
