// The counted commits of a round, and what follows from them.
#pragma once

#include <map>
#include <optional>

#include "roles/aggregator_io.hpp"

namespace fedring::roles::aggregator {

/// A realm's ring, or a single trainer where the job has no ring.
struct RingId {
  std::string realm;
  std::optional<std::uint32_t> alone;

  auto operator<=>(const RingId&) const = default;
};

struct Counted {
  TrainerId committer;
  Summary summary;
  Payload change;
};

/// Ordered by ring and not by arrival, which is what makes a round's bits repeatable.
using Commits = std::map<RingId, Counted>;

/// Whether the summary names only the ring's own trainers, each once and with a sane number of samples.
bool speaks_for_itself(const Summary& summary, const RingId& ring);

std::size_t with_samples(const Commits& commits);

/// FedAvg: each change weighs as its share of the samples.
std::vector<Fold::Term> fold_terms(const Commits& commits);

events::RoundEnd round_end(Round round, const Commits& commits, Duration took, std::uint64_t model_hash);

/// Commits bring the evaluation of the model that they started from, which is the model after `round`.
std::optional<events::Eval> evaluation(Round round, const Commits& commits);

}  // namespace fedring::roles::aggregator
