// The commits of a round, from their first word until they count, and what follows from them.
#pragma once

#include <map>
#include <optional>

#include "roles/aggregator/io.hpp"

namespace fedring::roles::aggregator {

/// A commit that does not count yet.
struct PendingCommit {
  UploadId upload;
  std::uint64_t samples = 0;
  std::optional<Summary> summary;  ///< None while it is only pledged.
  Phases phases;
  Round round;  ///< That it began in.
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
};

// Ordered by ring and not by arrival, which is what makes a round's bits repeatable.
using PendingCommits = std::map<RingId, PendingCommit>;
using Commits = std::map<RingId, CountedCommit>;

/// The commit as it counts. `news` gains an event of `round` for each trainer that is left out of the commit,
/// and for each warning in it.
CountedCommit validate(const RingId& ring, const PendingCommit& commit, const UploadReceived& held,
                       Round round, std::vector<events::Event>& news);

std::size_t with_samples(const Commits& commits);

/// Each change weighs as its share of the samples. The tenders are taken at their word. Integer arrays come
/// from the ring of the trainer with the most samples.
std::vector<Aggregate::Term> weighted_by_samples(const Commits& commits, const PendingCommits& pending = {});

/// FedBuff's weights for `round`: changes count alike, and for less the staler they are.
std::vector<Aggregate::Term> weighted_by_staleness(const Commits& commits, Round round);

/// All but what is known of the model and the traffic.
events::RoundEnd round_end(Round round, const Commits& commits, Duration took, bool with_staleness);

/// What the trainers of these commits would have moved, had each its own uncompressed uplink.
std::uint64_t flat_bytes(const Commits& commits, job::Tensors tensors);

/// Commits bring the evaluation of the model that they started from. These are of the models after `known`.
std::vector<events::Eval> evaluations(const Commits& commits, Round known);

/// All as one, for the aggregator above. Those who were left out are in the log already.
Summary summary_of(const Commits& commits);

}  // namespace fedring::roles::aggregator
