#include "roles/aggregator/rounds/commits.hpp"

#include <cmath>
#include <numeric>
#include <set>

#include "roles/aggregator/rounds/evaluations.hpp"

namespace fedring::roles::aggregator {

namespace {

/// Whether the summary names only the ring's own trainers, each once and with a sane number of samples.
bool names_only_own_trainers(const Summary& summary, const RingId& ring) {
  const bool is_middle = ring.alone > job::max_trainer_index;
  const auto own = [&](const TrainerId& id) {
    if (is_middle) return job::is_within(id.realm, ring.realm) && !id.is_aggregator();
    return id.realm == ring.realm && id.index == ring.alone.value_or(id.index);
  };
  std::set<TrainerId> seen;
  const auto sane = [&](const Share& share) {
    return own(share.trainer) && share.samples > 0 && share.samples <= most_samples &&
           seen.insert(share.trainer).second;
  };
  const auto own_realm = [&](const auto& entry) {
    return is_middle && job::is_within(entry.first, ring.realm);
  };
  return std::ranges::all_of(summary.realms, own_realm) && std::ranges::all_of(summary.rejected, own) &&
         std::ranges::all_of(summary.late, own) && std::ranges::all_of(summary.drifted, own) &&
         std::ranges::all_of(summary.withdrawn, own) && std::ranges::all_of(summary.shares, sane) &&
         std::ranges::all_of(summary.warnings, own, &TrainerWarning::trainer) &&
         std::ranges::all_of(summary.evaluation.trainers, own) &&
         (!summary.finisher || own(*summary.finisher));
}

std::uint64_t largest_share(const Summary& summary) {
  return summary.shares.empty() ? 0 : std::ranges::max(summary.shares, {}, &Share::samples).samples;
}

/// Fills in `wait` with the rest of the round, and rounds all phases to whole microseconds.
Phases completed(Phases phases, double round_seconds) {
  phases.wait = std::max(round_seconds - phases.busy(), 0.0);
  for (double* each : {&phases.download, &phases.train, &phases.allreduce, &phases.upload, &phases.wait})
    *each = std::round(*each * 1e6) / 1e6;
  return phases;
}

}  // namespace

CountedCommit validate(const RingId& ring, const PendingCommit& commit, const UploadReceived& upload,
                       Round round, std::vector<events::Event>& new_events) {
  const auto reject = [&](const std::vector<TrainerId>& trainers, const char* cause) {
    for (const TrainerId& trainer : trainers)
      new_events.emplace_back(events::Rejected{trainer, trainer.realm, round, cause});
  };
  const Summary& summary = commit.summary.value();
  if (!names_only_own_trainers(summary, ring)) {
    reject({commit.upload.sender}, "its commit names the wrong trainers");
    return {commit.upload, {}, commit.round};
  }
  for (const auto& [trainer, text] : summary.warnings)
    new_events.emplace_back(events::Warning{trainer, trainer.realm, round, text});
  reject(summary.rejected, "its update holds NaN or Inf");
  reject(summary.late, "it was still training when its ring closed for the deadline");
  reject(summary.drifted,
         "the same gradients gave it other parameters than another member, whose were taken");
  reject(summary.withdrawn, "its batch ran on provisional weights that were withdrawn");
  if (commit.bounds) return {commit.upload, summary, commit.round, commit.via, commit.phases, *commit.bounds};
  if (upload.finite && ((upload.has_tensors && upload.round == commit.round) || summary.shares.empty()))
    return {commit.upload,
            summary,
            commit.round,
            commit.via,
            commit.phases,
            upload.magnitudes,
            std::sqrt(upload.squares)};
  reject({commit.upload.sender},
         upload.finite ? "it told the shards different things" : "its commit holds NaN or Inf");
  return {commit.upload, {}, commit.round};
}

std::size_t with_samples(const Commits& commits) {
  return std::ranges::count_if(commits,
                               [](const auto& entry) { return !entry.second.summary.shares.empty(); });
}

std::vector<Aggregate::Term> weighted_by_samples(const Commits& commits, const PendingCommits& pending) {
  std::map<RingId, Aggregate::Term> by_ring;
  std::map<RingId, std::uint64_t> largest_shares;
  for (const auto& [ring, commit] : pending) {
    by_ring[ring] = {commit.upload, static_cast<double>(commit.samples)};
    largest_shares[ring] = commit.summary ? largest_share(*commit.summary) : commit.samples;
  }
  for (const auto& [ring, commit] : commits) {
    by_ring[ring] = {commit.upload, static_cast<double>(commit.summary.samples())};
    largest_shares[ring] = largest_share(commit.summary);
  }
  const auto largest =
      std::ranges::max_element(largest_shares, {}, [](const auto& entry) { return entry.second; });
  double total = 0;
  for (const auto& [ring, term] : by_ring) total += term.weight;
  std::vector<Aggregate::Term> terms;
  for (const auto& [ring, term] : by_ring) {
    if (term.weight > 0)
      terms.push_back({term.upload,
                       term.weight / total,
                       term.weight / total,
                       {},
                       ring == largest->first,
                       static_cast<std::uint64_t>(term.weight)});
  }
  return terms;
}

std::vector<Aggregate::Term> weighted_by_norm(const Commits& commits, std::optional<double> limit,
                                              std::size_t divisor) {
  std::vector<double> norms;
  for (const auto& [ring, commit] : commits) {
    if (!commit.summary.shares.empty()) norms.push_back(commit.norm);
  }
  std::vector<double> sorted = norms;
  std::ranges::sort(sorted);
  const double most =
      limit.value_or(std::midpoint(sorted[(sorted.size() - 1) / 2], sorted[sorted.size() / 2]));
  std::vector<Aggregate::Term> terms = weighted_by_samples(commits);
  for (std::size_t i = 0; i < terms.size(); ++i)
    terms[i].weight = (norms[i] > most ? most / norms[i] : 1) / static_cast<double>(divisor);
  return terms;
}

std::vector<Aggregate::Term> weighted_by_staleness(const Commits& commits, Round round) {
  std::vector<Aggregate::Term> terms = weighted_by_samples(commits);
  auto term = terms.begin();
  for (const auto& [ring, commit] : commits) {
    if (commit.summary.shares.empty()) continue;
    const auto staleness = static_cast<double>(round.value - commit.round.value);
    term->weight = 1 / (static_cast<double>(terms.size()) * std::sqrt(1 + staleness));
    if (commit.round != round) term->stale = commit.round;
    ++term;
  }
  return terms;
}

events::RoundEnd round_end(Round round, const Commits& commits, Duration took, bool with_staleness) {
  events::RoundEnd end{.round = round, .seconds = job::in_seconds(took)};
  std::vector<Measurement> parts;
  for (const auto& [ring, commit] : commits) {
    const std::uint64_t samples = commit.summary.samples();
    if (samples == 0) continue;
    parts.push_back(commit.summary.training());
    end.commits.push_back({.realm = ring.realm,
                           .committer = commit.upload.sender,
                           .samples = samples,
                           .via = commit.via,
                           .metrics = commit.summary.metrics,
                           .phases = completed(commit.phases, end.seconds),
                           .metric_samples = commit.summary.metric_samples});
    if (with_staleness) end.commits.back().staleness = round.value - commit.round.value;
    for (const Share& share : commit.summary.shares) end.commits.back().trainers.push_back(share.trainer);
  }
  Measurement whole = combine(parts);
  end.samples = whole.samples;
  end.metric_samples = whole.samples_of_each();
  end.metrics = std::move(whole.metrics);
  return end;
}

std::uint64_t flat_bytes(const Commits& commits, const job::Tensors& tensors) {
  std::uint64_t trainers = 0;
  for (const auto& [ring, commit] : commits) trainers += commit.summary.shares.size();
  return 2 * trainers * job::live_bytes(tensors);
}

std::optional<TrainerId> finisher_in(const Commits& commits) {
  for (const auto& [ring, commit] : commits) {
    if (commit.summary.finisher) return commit.summary.finisher;
  }
  return std::nullopt;
}

Summary summary_of(const Commits& commits) {
  Summary whole;
  std::vector<Measurement> parts;
  for (const auto& [ring, commit] : commits) {
    whole.shares.insert(whole.shares.end(), commit.summary.shares.begin(), commit.summary.shares.end());
    if (!commit.summary.shares.empty()) parts.push_back(commit.summary.training());
  }
  whole.set_metrics(combine(parts));
  for (ModelEvaluation& evaluation : evaluations_in(commits)) {
    whole.realms = std::move(evaluation.realms);
    whole.evaluation = std::move(evaluation.whole);
  }
  whole.finisher = finisher_in(commits);
  return whole;
}

}  // namespace fedring::roles::aggregator
