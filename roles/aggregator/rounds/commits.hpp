// Pending and counted commits, and what follows from a round's commits: their weights and the round's event.
#pragma once

#include <map>
#include <optional>

#include "roles/aggregator/io.hpp"

namespace fedring::roles::aggregator {

/// A commit that does not count yet.
struct PendingCommit {
  UploadId upload;
  std::uint64_t samples = 0;
  std::optional<Summary> summary;  ///< Empty while only a BeginCommit has come.
  Phases phases;
  std::optional<Magnitudes> bounds;  ///< As in the Commit.
  Round round;                       ///< The round in which the commit began.
  std::string via;
  Time arrived_at{};
};

struct CountedCommit {
  UploadId upload;
  Summary summary;
  Round round;
  std::string via;
  Phases phases;
  Magnitudes magnitudes;
  double norm = 0;  ///< Of the parameters' delta, where the aggregator clips.
  /// Under secure aggregation: the pooled metrics of all parties, if this commit's site was one.
  std::shared_ptr<const std::map<std::string, Counts>> unmasked;
};

// Ordered by ring and not by arrival, which is what makes a round's bits repeatable.
using PendingCommits = std::map<RingId, PendingCommit>;
using Commits = std::map<RingId, CountedCommit>;

/// Returns the commit as it counts, which is without samples if the commit is invalid. `new_events` gains an
/// event of `round` for each trainer that is left out of the commit, and for each warning in the commit.
CountedCommit validate(const RingId& ring, const PendingCommit& commit, const UploadReceived& upload,
                       Round round, std::vector<events::Event>& new_events);

/// How many of the commits have samples.
std::size_t with_samples(const Commits& commits);

/// Each delta weighs as its share of the samples. Pending commits weigh by the samples that they have
/// announced. Integer arrays come from the ring of the trainer with the most samples.
std::vector<Aggregate::Term> weighted_by_samples(const Commits& commits, const PendingCommits& pending = {});

/// Each delta is cut down to the L2 norm `limit`, or else to the deltas' median norm, and is divided by
/// `divisor`.
std::vector<Aggregate::Term> weighted_by_norm(const Commits& commits, std::optional<double> limit,
                                              std::size_t divisor);

/// FedBuff's weights for `round`: deltas count alike, but for less the staler they are.
std::vector<Aggregate::Term> weighted_by_staleness(const Commits& commits, Round round);

/// The round's event, without the model's hash and the traffic.
events::RoundEnd round_end(Round round, const Commits& commits, Duration took, bool with_staleness);

/// The bytes that the trainers of these commits would have moved, if each had its own uncompressed uplink.
std::uint64_t flat_bytes(const Commits& commits, const job::Tensors& tensors);

/// The first trainer that has asked that its round be the last.
std::optional<TrainerId> finisher_in(const Commits& commits);

/// Combines the commits into one summary, for the parent. The summary does not list the trainers that were
/// left out, since those are in the event log already.
Summary summary_of(const Commits& commits);

}  // namespace fedring::roles::aggregator
