// What the lead, which is the process of shard 0, and the shards say to each other. The lead decides
// everything and holds no tensor. The shards hold the tensors, and carry out its orders in the order given.
// Shard 0 is ordered about like the others, only without a connection.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "roles/monitoring/events.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::roles {

/// Names the tensors of a commit or of a first model, of which each shard gets its part.
struct UploadId {
  TrainerId sender;
  Incarnation incarnation;
  CommitSerial serial;  ///< None for a first model.

  auto operator<=>(const UploadId&) const = default;
};

/// Hashes. Those of the shards' parts add up to those of the whole, however many shards there are.
struct Digests {
  std::uint64_t model = 0;
  std::uint64_t frozen = 0;
  std::uint64_t state = 0;

  Digests& operator+=(const Digests& part) {
    return *this = {model + part.model, frozen + part.frozen, state + part.state};
  }
  bool operator==(const Digests&) const = default;
};

/// The largest finite magnitudes in a model or in an upload. Those of the whole are the largest of the
/// shards'.
struct Magnitudes {
  double parameters = 0;
  double buffers = 0;
  double rows = 0;  ///< Of embedding tables: their values, or else their gradients. It is 0 for a model.

  void add(const Magnitudes& part) {
    *this = {std::max(parameters, part.parameters), std::max(buffers, part.buffers),
             std::max(rows, part.rows)};
  }
};

// The first three orders are answered with `ModelReady`. Each supersedes an earlier one that is still
// unanswered.

/// From now on, every model and change has these tensors.
struct Prepare {
  CandidateVersion candidate;
  job::Tensors tensors;
};

/// Takes the first model from an upload, or from the checkpoint of a round, or else from model.init. A middle
/// aggregator is handed each round's.
struct Load {
  CandidateVersion candidate;
  std::optional<UploadId> initial_weights;
  std::optional<Round> checkpoint;
  Payload parent_model;
};

/// Makes the next model from the weighted mean of uploads, which are added in this order. They may still be
/// on their way, and each slice is folded once it has come from all. A middle aggregator makes only the mean.
struct Aggregate {
  struct Term {
    UploadId upload;
    double weight = 0;
    double share = 0;           ///< Of the samples. It is the weight of buffers.
    Round stale;                ///< The earlier round that it began in, if it did.
    bool gives_arrays = false;  ///< The next model takes its integer arrays from this term.

    bool operator==(const Term&) const = default;
  };

  CandidateVersion candidate;
  std::vector<Term> terms;
  std::uint64_t count = 0;  ///< Of the folds that the result has behind it, this one included.
  bool early = false;       ///< The senders get each slice back as soon as it is folded.
};

/// Opens a round. Its model is the edition that was last made if it has this number, and else the same as
/// before.
struct BeginRound {
  CandidateVersion candidate;
  BaseVersion base_version;
  std::uint64_t frozen = 0;
  bool by_invitation = false;
  std::vector<Round> under_way;  ///< Earlier rounds whose commits may still count, in order.
};

/// These rings, too, get the model of a round that is by invitation.
struct Invite {
  std::vector<RingId> rings;
};

/// Writes the open round's model into the draft of a checkpoint. It is answered with `Written`.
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

/// The shard's part of that upload is whole and checked.
struct UploadReceived : events::Traffic {
  UploadId upload;
  Round round;  ///< That its sender said it is of.
  bool finite = true;
  bool has_tensors = true;
  Magnitudes magnitudes;
};

struct ModelReady : events::Traffic {
  CandidateVersion candidate;
  Digests digests;
  Payload tensors;  ///< In a middle aggregator.
  Magnitudes magnitudes;
  /// Otherwise a parameter or the optimiser's state has overflowed, and the model is not whole.
  bool finite = true;
};

struct Written {
  std::uint64_t state_hash = 0;
};

/// A heartbeat.
struct ShardHeartbeat {};

/// The shard cannot go on.
struct FatalError {
  std::string cause;
};

using ShardReport = std::variant<UploadReceived, ModelReady, Written, ShardHeartbeat, FatalError>;

}  // namespace fedring::roles
