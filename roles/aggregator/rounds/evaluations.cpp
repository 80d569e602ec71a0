#include "roles/aggregator/rounds/evaluations.hpp"

#include <set>

namespace fedring::roles::aggregator {
namespace {

Evaluation without_counts(const Evaluation& evaluation) {
  Evaluation values{evaluation.with_pooled_values()};
  for (const auto& [key, counts] : evaluation.pooled) {
    if (counts.total() > 0) values.pooled[key].kind = counts.kind;
  }
  return values;
}

ModelEvaluation evaluation_begun_in(Round round, const Commits& commits) {
  ModelEvaluation evaluation{round.previous()};
  std::map<std::string, std::vector<Evaluation>> by_realm;
  std::vector<Evaluation> all;
  for (const auto& [ring, commit] : commits) {
    const Summary& summary = commit.summary;
    if (commit.round != round) continue;
    all.push_back(summary.evaluation);
    if (summary.evaluation.samples == 0) continue;
    if (summary.realms.empty()) by_realm[ring.realm].push_back(summary.evaluation);
    evaluation.realms.insert(summary.realms.begin(), summary.realms.end());
  }
  evaluation.whole = combine(all);
  for (const auto& [realm, parts] : by_realm) evaluation.realms[realm] = without_counts(combine(parts));
  for (const auto& [ring, commit] : commits) {
    if (!commit.unmasked) continue;
    evaluation.whole.pooled = *commit.unmasked;
    if (evaluation.realms.contains(ring.realm))
      evaluation.realms.at(ring.realm).pooled = commit.summary.evaluation.pooled;
  }
  return evaluation;
}

}  // namespace

// A site with one class has no AUC of its own, and its counts are in the pooled one all the same.
events::Eval ModelEvaluation::event() const {
  events::Eval eval{whole.with_pooled_values(), round};
  eval.metric_samples = eval.samples_of_each();
  std::map<std::string, std::string> pooled_under;
  for (const auto& [key, counts] : whole.pooled) {
    for (const auto& [name, value] : counts.values(key)) pooled_under[name] = key;
    if (counts.kind == Counts::Kind::confusion_matrix)
      (eval.confusion ? *eval.confusion : eval.confusion.emplace())[key] = counts.matrix();
  }
  const auto has_part_in = [&](const std::string& metric, const Evaluation& part) {
    if (!pooled_under.contains(metric)) return part.metrics.contains(metric);
    const auto own = part.pooled.find(pooled_under.at(metric));
    return own != part.pooled.end() && own->second.kind == whole.pooled.at(own->first).kind;
  };
  auto& coverage = eval.coverage.emplace();
  for (const auto& [name, value] : eval.metrics) {
    std::vector<std::string> sites;
    for (const auto& [realm, part] : realms) {
      if (has_part_in(name, part)) sites.push_back(realm);
    }
    coverage[name] = {pooled_under.contains(name), sites.size(), sites};
  }
  for (const auto& [realm, part] : realms) eval.realms[realm] = static_cast<const Measurement&>(part);
  return eval;
}

std::vector<ModelEvaluation> evaluations_in(const Commits& commits) {
  std::set<Round> rounds;
  for (const auto& [ring, commit] : commits) {
    if (commit.summary.evaluation.was_run) rounds.insert(commit.round);
  }
  std::vector<ModelEvaluation> evaluations;
  evaluations.reserve(rounds.size());
  for (const Round round : rounds) evaluations.push_back(evaluation_begun_in(round, commits));
  return evaluations;
}

}  // namespace fedring::roles::aggregator
