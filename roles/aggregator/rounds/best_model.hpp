// Follows a job's `best`: which evaluated model is the best, and for how long none has been better.
//
// Two values can be compared only if they are over the same test data. An evaluation's *evaluators* are the
// realms that have the metric, and the expected trainers that have evaluated. An evaluation that lacks one of
// the best model's evaluators is passed over. One that has them all and more replaces the best model, whose
// own evaluation was incomplete.
#pragma once

#include "job/tier.hpp"
#include "roles/aggregator/rounds/evaluations.hpp"

namespace fedring::roles::aggregator {

class BestModelTracker {
 public:
  /// The tier's job must outlive this object. If the tier's role has no `best`, the calls do nothing.
  BestModelTracker(const job::Tier& tier, std::optional<BestModel> resumed)
      : job_(tier.job()), rule_(tier.role().best), best_(std::move(resumed)) {}

  /// Notes the outcome in `event`, which is that of `evaluation`. The model must have a checkpoint, and may
  /// come again after a restart. Returns a warning for the first of several models that are passed over.
  std::optional<events::Warning> compare(const ModelEvaluation& evaluation, std::uint64_t model_hash,
                                         events::Eval& event);
  /// Why no model will ever be the best, judging by a round's commits. Only a site that is missing may have
  /// the metric, so a round without all sites decides nothing until a few models have been evaluated.
  [[nodiscard]] std::optional<std::string> fault_in(const Commits& commits, Round round,
                                                    bool has_all_sites) const;
  /// Empty unless the job has a `best` and no best model.
  [[nodiscard]] std::optional<std::string> why_none() const;

  [[nodiscard]] const std::optional<BestModel>& best() const { return best_; }
  [[nodiscard]] bool is_out_of_patience() const {
    return rule_ && rule_->patience && (best_ ? best_->misses : without_value_) >= *rule_->patience;
  }

 private:
  [[nodiscard]] std::vector<std::string> evaluators_of(const ModelEvaluation& evaluation,
                                                       const std::vector<std::string>& realms) const;

  const job::Job& job_;
  std::optional<job::BestRule> rule_;
  std::optional<BestModel> best_;
  std::uint64_t without_value_ = 0;  // The evaluations of this incarnation that had no value for the metric.
  bool has_warned_ = false;
};

}  // namespace fedring::roles::aggregator
