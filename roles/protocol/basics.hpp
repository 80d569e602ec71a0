// The vocabulary that all state machines share.
//
// A machine takes an input and the time, and returns actions. A machine has no socket, clock, thread or
// tensor. Its *driver* supplies those, calls the machine from one thread, and performs the actions in order.
#pragma once

#include <algorithm>
#include <chrono>
#include <compare>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "job/job.hpp"
#include "roles/protocol/handles.hpp"

namespace fedring::roles {

using job::Duration;
using job::TrainerId;

/// Time since a start of the driver's choosing.
using Time = std::chrono::microseconds;

/// A number that cannot be mixed up with numbers of another kind. Apart from ranks, zero means none.
template <class Kind>
struct Number {
  std::uint64_t value = 0;

  [[nodiscard]] Number next() const { return {value + 1}; }
  [[nodiscard]] Number previous() const { return {value - 1}; }
  explicit operator bool() const { return value != 0; }
  auto operator<=>(const Number&) const = default;
};

using Round = Number<struct RoundKind>;
/// A member's place in a view, from 0.
using Rank = Number<struct RankKind>;
/// One start of a process, named by the microsecond of the calendar at which the process started.
using Incarnation = Number<struct IncarnationKind>;
/// Counts up from the aggregator's incarnation, so no view from before a restart looks new.
using ViewNumber = Number<struct ViewKind>;
/// One training of a job, from its initial weights on. A run lasts across restarts.
using RunId = Number<struct RunKind>;
/// One version of the model that the shards set out to make. Versions count up from the aggregator's
/// incarnation.
using CandidateVersion = Number<struct CandidateKind>;
/// Tells apart the results that one incarnation of a trainer has to commit.
using CommitSerial = Number<struct CommitKind>;
/// Pairs a committer's query for rows with the shards' answers.
using QuerySerial = Number<struct QueryKind>;

/// An operator has taken the job back to the checkpoint of a round, with --from-round.
struct Rewind {
  Incarnation id;
  Round round;

  bool operator==(const Rewind&) const = default;
};

/// The checkpoints that a job may yet resume from. Each site keeps its own state for each of them.
struct KeptCheckpoints {
  std::vector<Round> rounds;    ///< In order. The last ones may still be being written.
  std::vector<Rewind> rewinds;  ///< The rewinds that have led to the newest checkpoint, in order.

  [[nodiscard]] Round oldest() const { return rounds.empty() ? Round{} : rounds.front(); }
  bool operator==(const KeptCheckpoints&) const = default;
};

/// A round together with the model that the round starts from. Work is combined only if its base versions are
/// equal.
///
/// A streaming round has a base version for each fragment, and each is committed and aggregated as a round
/// is. Its last base version, for its *end*, has no fragment. That commit has the round's summary and no
/// tensor.
struct BaseVersion {
  using Place = std::tuple<Round, bool, std::uint64_t>;
  /// The base version before this one, whose fragment is all that the two models differ in.
  struct Previous {
    std::uint64_t fragment = 0;
    std::uint64_t model_hash = 0;

    bool operator==(const Previous&) const = default;
  };

  Round round;
  std::uint64_t model_hash = 0;
  bool closing = false;  ///< After the last round, trainers only evaluate the model.
  RunId run;
  std::uint64_t fragment = 0;
  std::optional<Previous> previous;  ///< Set exactly if the job streams.

  [[nodiscard]] bool begins_round() const { return !previous || previous->fragment == 0; }
  [[nodiscard]] bool ends_round() const { return fragment == 0; }
  /// Whether the job streams, and this base version comes right after `last`.
  [[nodiscard]] bool follows(const BaseVersion& last) const {
    return previous == Previous{last.fragment, last.model_hash} &&
           round == (last.ends_round() ? last.round.next() : last.round);
  }
  /// Orders base versions by their place in the job.
  [[nodiscard]] Place place() const { return {round, ends_round(), fragment}; }
  bool operator==(const BaseVersion&) const = default;
};

/// With streaming, what has become of the fragment before a base version.
enum class LastFragment : std::uint8_t {
  unchanged,  ///< Nothing was aggregated.
  aggregated,
  outlier,  ///< This ring's commit was left out as one.
};

/// The largest finite magnitudes in a model or in an upload. The magnitude of the whole is the largest of the
/// shards' magnitudes.
struct Magnitudes {
  double parameters = 0;
  double buffers = 0;
  double rows = 0;  ///< Of embedding tables: their values, or else their gradients. Always 0 for a model.

  void add(const Magnitudes& part) {
    *this = {std::max(parameters, part.parameters), std::max(buffers, part.buffers),
             std::max(rows, part.rows)};
  }
  bool operator==(const Magnitudes&) const = default;
};

/// Any bytes. JSON has them as hexadecimal digits.
struct Bytes {
  std::string value;

  auto operator<=>(const Bytes&) const = default;
};

/// A realm's ring, a single trainer where the job has no ring, or a middle aggregator.
struct RingId {
  std::string realm;
  std::optional<std::uint32_t> alone;  ///< The trainer's index, unless the ring is the whole realm's.

  static RingId of(const TrainerId& id, const job::Job& job) {
    const job::TrainerRole* role = job.role_in(id.realm);
    return {id.realm,
            role != nullptr && role->ring && !id.is_aggregator() ? std::nullopt : std::optional(id.index)};
  }
  auto operator<=>(const RingId&) const = default;
};

/// Drivers send this every `tick_period`, or while idle every `slow_tick_period`. All timeouts are checked on
/// a tick.
struct Tick {};
inline constexpr Duration tick_period = std::chrono::milliseconds(20);
/// The rarest ticks that the timeouts allow.
inline Duration slow_tick_period(Duration failure_timeout) {
  return std::clamp<Duration>(failure_timeout / 10, tick_period, std::chrono::milliseconds(100));
}

/// The part of a gap between two inputs in which the process is taken not to have run, as on a suspended
/// laptop. That time does not count towards any timeout.
inline Duration time_frozen(Duration gap) { return std::max(gap - job::longest_gap, Duration{}); }

struct BrokerUp {};
struct BrokerDown {};

/// The process was asked to end.
struct Stop {
  std::string cause;
};

struct Log {
  std::string text;
};

/// The last action of a machine.
struct Exit {
  enum class Outcome : std::uint8_t {
    done,
    stopped,
    failed,
    bad_input,
    again,  ///< The process is to begin a new incarnation.
  };

  Outcome outcome = Outcome::done;
  std::string cause;
  bool is_stuck = false;  ///< Other threads hang, so the process must end without waiting for them.
};

inline Duration heartbeat_period(Duration failure_timeout) {
  return std::min<Duration>(failure_timeout / 4, std::chrono::seconds(1));
}

/// For a member that has nothing new to say. The period has a limit because a lost view is sent again only in
/// answer to a heartbeat.
inline Duration slow_heartbeat_period(Duration failure_timeout) {
  return std::min<Duration>(failure_timeout / 3, std::chrono::seconds(5));
}

/// The time that a process may need to dial again after a connection is lost.
inline constexpr Duration reconnect_time = std::chrono::seconds(1);

}  // namespace fedring::roles
