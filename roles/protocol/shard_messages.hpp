// The messages between the coordinator and the shards.
//
// The *coordinator* is the process of shard 0, and a *shard worker* is the process of any other shard. The
// coordinator's machine decides everything and holds no tensor. The shards hold the tensors, carry out the
// coordinator's *orders* in the order given, and answer with *reports*. Shard 0 gets the same orders as the
// others, but needs no connection.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "job/tier.hpp"
#include "roles/monitoring/events.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::roles {

/// Names the tensors of a commit, or a trainer's initial weights. Each shard gets its part of the upload.
struct UploadId {
  TrainerId sender;
  Incarnation incarnation;
  CommitSerial serial;  ///< None for initial weights.

  auto operator<=>(const UploadId&) const = default;
};

/// The hashes of a model. The hashes of the shards' parts add up to those of the whole, however many shards
/// there are.
struct Digests {
  std::uint64_t model = 0;
  std::uint64_t frozen = 0;
  std::uint64_t state = 0;

  Digests& operator+=(const Digests& part) {
    return *this = {model + part.model, frozen + part.frozen, state + part.state};
  }
  bool operator==(const Digests&) const = default;
};

/// Whether the aggregator weighs each delta by its norm, which its shards must then measure.
inline bool clips_at(const job::Tier& tier) {
  const job::Privacy& privacy = tier.job().privacy;
  return tier.role().rule.kind == job::Rule::Kind::clip || (privacy.site_dp && !privacy.threshold);
}

// Prepare, Load and Aggregate are answered with `ModelReady`. Each of these orders supersedes an earlier one
// that is still unanswered.

/// From now on, every model and delta has these tensors.
struct Prepare {
  CandidateVersion candidate;
  job::Tensors tensors;
};

/// Loads the model to start from: an upload of initial weights, or the checkpoint of a round, or else
/// model.init. A middle aggregator loads `parent_model` in each round.
struct Load {
  CandidateVersion candidate;
  std::optional<UploadId> initial_weights;
  std::optional<Round> checkpoint;
  ModelId parent_model;
};

/// Makes the next model from the weighted mean of uploads, which are added in the order of `terms`. The
/// uploads may still be on their way, and each slice is aggregated once it has come from all. A middle
/// aggregator makes only the mean.
///
/// Masked uploads take two orders with one candidate version. The first makes only their masked sum, and the
/// second has the `unmasking`, and makes the model from that sum.
struct Aggregate {
  struct Term {
    UploadId upload;
    double weight = 0;
    double share = 0;  ///< The term's share of the samples, which is its weight for buffers.
    Round stale;       ///< The round in which the commit began, if that is earlier than the open round.
    bool gives_arrays = false;  ///< The next model takes its integer arrays from this term.
    std::uint64_t samples = 0;

    bool operator==(const Term&) const = default;
  };

  CandidateVersion candidate;
  std::vector<Term> terms;
  std::uint64_t count = 0;  ///< How many aggregations have led to the result, this one included.
  /// The round is still open, and may close on other commits. Another order then replaces this one.
  bool provisional = false;
  bool sends_ahead = false;  ///< The senders get each slice back as soon as it is aggregated.
  std::optional<secure::Unmasking> unmasking;
};

/// Opens a round. If `candidate` is the version that was made last, the round starts from that version.
/// Otherwise the round starts from the same model as the round before.
struct BeginRound {
  CandidateVersion candidate;
  BaseVersion base_version;
  std::uint64_t frozen = 0;
  bool by_invitation = false;    ///< Only the rings that an Invite names get the model.
  std::vector<Round> under_way;  ///< Earlier rounds whose commits may still count, in order.
};

/// These rings, too, get the model of a round that is by invitation.
struct Invite {
  std::vector<RingId> rings;
};

/// Writes the open round's model into the draft of a checkpoint. The shard answers with `Written`.
struct Write {
  Round finished;
  Round oldest_kept;  ///< The rows of earlier rounds need not be readable any more.
};

/// Ends a shard's process.
struct Shutdown {
  Exit::Outcome outcome = Exit::Outcome::done;
  std::string cause;
};

using Order = std::variant<Prepare, Load, Aggregate, BeginRound, Invite, Write, Shutdown>;

// Reports. The driver fills in the traffic.

/// The shard's part of the upload is whole and checked.
struct UploadReceived : events::Traffic {
  UploadId upload;
  Round round;  ///< The round that the sender named.
  bool finite = true;
  bool has_tensors = true;
  Magnitudes magnitudes;
  double squares = 0;  ///< The sum of the squares of the parameters' deltas, where `clips_at` holds.
};

struct ModelReady : events::Traffic {
  CandidateVersion candidate;
  Digests digests;
  UpdateId update;  ///< In a middle aggregator: the mean, or the initial weights.
  Magnitudes magnitudes;
  /// False if a parameter or the optimiser's state has overflowed. The model is then not whole.
  bool finite = true;
};

struct Written {
  std::uint64_t state_hash = 0;
};

struct ShardHeartbeat {};

/// The shard cannot go on.
struct FatalError {
  std::string cause;
};

using ShardReport = std::variant<UploadReceived, ModelReady, Written, ShardHeartbeat, FatalError>;

}  // namespace fedring::roles
