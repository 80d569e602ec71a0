// The commits of a round, from their first word until they count, and what follows from them.
#pragma once

#include <map>
#include <optional>

#include "roles/aggregator_io.hpp"

namespace fedring::roles::aggregator {

/// A commit that does not count yet.
struct Tender {
  UploadId upload;
  std::uint64_t samples = 0;
  std::optional<Summary> summary;  ///< None while it is only pledged.
  Phases phases;
  Round round;  ///< That it began in.
  std::string via;
  Time came{};
};

struct Counted {
  UploadId upload;
  Summary summary;
  Round round;
  std::string via;
  Phases phases;
  Magnitudes magnitudes;
};

// Ordered by ring and not by arrival, which is what makes a round's bits repeatable.
using Tenders = std::map<RingId, Tender>;
using Commits = std::map<RingId, Counted>;

/// The commit as it counts. `news` gains an event of `round` for each trainer that is left out of the commit,
/// and for each warning in it.
Counted judge(const RingId& ring, const Tender& tender, const Holds& held, Round round,
              std::vector<events::Event>& news);

std::size_t with_samples(const Commits& commits);

/// Each change weighs as its share of the samples. The tenders are taken at their word. Integer arrays come
/// from the ring of the trainer with the most samples.
std::vector<Fold::Term> fold_terms(const Commits& commits, const Tenders& tenders = {});

/// FedBuff's weights for `round`: changes count alike, and for less the staler they are.
std::vector<Fold::Term> buffered_terms(const Commits& commits, Round round);

/// All but what is known of the model and the traffic.
events::RoundEnd round_end(Round round, const Commits& commits, Duration took, bool with_staleness);

/// What the trainers of these commits would have moved, had each its own uncompressed uplink.
std::uint64_t flat_bytes(const Commits& commits, job::Tensors tensors);

/// Commits bring the evaluation of the model that they started from. These are of the models after `known`.
std::vector<events::Eval> evaluations(const Commits& commits, Round known);

/// All as one, for the aggregator above. Those who were left out are in the log already.
Summary summary_of(const Commits& commits);

}  // namespace fedring::roles::aggregator
