// Finds the *outliers*: commits that would swamp the model. An outlier's numbers, or its count of samples,
// are far larger than those of both the round's other commits and all commits that have counted before. The
// guard is against accidents, and not against an adversary.
//
// The guard looks at a closed round's commits as a set, and its baseline is in the checkpoint. So neither the
// order of arrival nor a restart changes which commits are outliers.
#pragma once

#include "roles/aggregator/rounds/commits.hpp"

namespace fedring::roles::aggregator {

class OutlierGuard {
 public:
  /// With a margin of 0, no commit is an outlier.
  OutlierGuard(double margin, OutlierBaseline baseline) : margin_(margin), baseline_(std::move(baseline)) {}

  /// The model that the round's commits will be added to.
  void note_model(const Magnitudes& model) { model_ = {model.parameters, model.buffers, ordinary_row}; }
  /// Takes the samples out of each outlier, so that it is not aggregated, and gives an event for each of its
  /// trainers.
  std::vector<events::Rejected> leave_out_outliers(Commits& commits, Round round) const;
  /// How many commits have samples and are no outliers.
  [[nodiscard]] std::size_t count_passing(const Commits& commits) const;
  /// Adds commits that have counted to the baseline.
  void remember(const Commits& commits);

  [[nodiscard]] const OutlierBaseline& baseline() const { return baseline_; }

 private:
  class Peers;

  /// A table is not measured as a whole. Its rows may start at 0 and grow fast, so numbers up to this size
  /// always pass.
  static constexpr double ordinary_row = 10;

  [[nodiscard]] std::optional<std::string> objection(const CountedCommit& commit, const Peers& peers) const;
  [[nodiscard]] bool has_new_trainer(const CountedCommit& commit) const;

  double margin_;
  OutlierBaseline baseline_;
  Magnitudes model_;
};

}  // namespace fedring::roles::aggregator
