#include "roles/aggregator/rounds/best_model.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {
namespace {

/// With those that have no value this time.
std::vector<std::string> metrics_named_in(const Evaluation& evaluation) {
  std::vector<std::string> names = evaluation.undefined;
  for (const auto& [name, value] : evaluation.metrics) names.push_back(name);
  for (const auto& [key, counts] : evaluation.pooled) {
    for (const auto& [name, value] : counts.values(key)) names.push_back(name);
  }
  return names;
}

std::vector<std::string> realms_of(const ModelEvaluation& evaluation) {
  std::vector<std::string> realms;
  realms.reserve(evaluation.realms.size());
  for (const auto& [realm, part] : evaluation.realms) realms.push_back(realm);
  return realms;
}

}  // namespace

// The ranks of a process group stand and fall together, and their number may change at a restart.
std::vector<std::string> BestModelTracker::evaluators_of(const ModelEvaluation& evaluation,
                                                         const std::vector<std::string>& realms) const {
  std::vector<std::string> evaluators = realms;
  for (const TrainerId& id : evaluation.whole.trainers) {
    const job::TrainerRole* role = job_.role_in(id.realm);
    if (role != nullptr && !role->process_group && id.index < role->realms.at(id.realm))
      evaluators.push_back(id.text());
  }
  std::ranges::sort(evaluators);
  return evaluators;
}

// A model that has diverged has no value for the metric. It is no better, and uses patience up.
std::optional<events::Warning> BestModelTracker::compare(const ModelEvaluation& evaluation,
                                                         std::uint64_t model_hash, events::Eval& event) {
  if (!rule_) return std::nullopt;
  const std::string& metric = rule_->metric;
  const bool has_value = event.metrics.contains(metric);
  const bool has_diverged = !has_value && std::ranges::count(metrics_named_in(evaluation.whole), metric) > 0;
  const std::vector<std::string> evaluators = evaluators_of(
      evaluation, has_value ? event.coverage.value().at(metric).realms.value() : realms_of(evaluation));
  event.compared =
      best_ ? (has_value || has_diverged) && std::ranges::includes(evaluators, best_->evaluators) : has_value;
  if (*event.compared && (!best_ || evaluation.round > best_->compared)) {
    const double value = has_value ? event.metrics.at(metric) : 0;
    const bool wins = has_value && (!best_ || evaluators != best_->evaluators ||
                                    (rule_->maximizes ? value > best_->value : value < best_->value));
    if (wins) best_ = BestModel{{evaluation.round, metric, value, rule_->maximizes}, model_hash, evaluators};
    best_.value().compared = evaluation.round;
    best_.value().misses += wins ? 0 : 1;
  }
  without_value_ += has_value ? 0 : 1;
  if (!best_) return std::nullopt;
  event.best = static_cast<const events::Best&>(*best_);

  std::vector<std::string> missing;
  std::ranges::set_difference(best_->evaluators, evaluators, std::back_inserter(missing));
  if (std::exchange(has_warned_, !missing.empty()) || missing.empty()) return std::nullopt;
  const TrainerId id = job_.role_in(missing.front()) != nullptr ? TrainerId{missing.front(), 0}
                                                                : TrainerId::parse(missing.front()).value();
  return events::Warning{
      id, id.realm, evaluation.round,
      fmt::format(
          "no model is compared with the best, and no patience is used up, until {} has a value for {} again",
          listing(missing), quote(metric))};
}

std::optional<std::string> BestModelTracker::why_none() const {
  if (!rule_ || best_) return std::nullopt;
  return fmt::format("no model is the best, as no evaluation had a value for {}", quote(rule_->metric));
}

std::optional<std::string> BestModelTracker::fault_in(const Commits& commits, Round round,
                                                      bool has_all_sites) const {
  constexpr std::uint64_t models_to_wait_for = 3;
  const Round evaluated = round.previous();
  const bool is_due =
      evaluated.value == job_.rounds || (evaluated && evaluated.value % job_.checkpoint_every == 0);
  if (!rule_ || best_ || !is_due) return std::nullopt;
  if (!has_all_sites && evaluated.value < models_to_wait_for * job_.checkpoint_every) return std::nullopt;
  const std::vector<ModelEvaluation> evaluations = evaluations_in(commits);
  // A streaming trainer that comes in the middle of a round neither trains nor evaluates in that round.
  const auto has_trained = [](const auto& entry) { return entry.second.summary.samples() > 0; };
  if (evaluations.empty() && std::ranges::none_of(commits, has_trained)) return std::nullopt;
  if (evaluations.empty())
    return "the job has a best.metric, and no site evaluates the model; give join an evaluate function";
  const ModelEvaluation& evaluation = evaluations.back();
  const std::vector<std::string> names = metrics_named_in(evaluation.whole);
  if (evaluation.realms.empty() || std::ranges::count(names, rule_->metric) > 0) return std::nullopt;
  return fmt::format("best.metric is {}, and the evaluation at {} has no such metric; {}",
                     quote(rule_->metric), listing(realms_of(evaluation)), suggestion(rule_->metric, names));
}

}  // namespace fedring::roles::aggregator
