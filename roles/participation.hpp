// Counts the rounds in which each realm's samples went into the model, and tells when a job trains nothing.
#pragma once

#include "job/tier.hpp"
#include "roles/commits.hpp"

namespace fedring::roles::aggregator {

class Participation {
 public:
  /// `tier` must outlive it.
  Participation(const job::Tier& tier, const std::optional<Progress>& resumed);

  /// These commits have changed the model.
  void count(const Commits& commits);
  /// Unknown if the job was begun by a release that did not count them.
  [[nodiscard]] const std::optional<events::Participation>& rounds() const { return rounds_; }

  void note(const events::Event& event);
  void note_outlier(const events::Rejected& rejected);
  /// A round has left the model as it was, for this `cause`. Says why the job is to fail, if no round has
  /// changed the model and none is likely to, or if the guard against outliers keeps it from changing.
  std::optional<std::string> count_idle_round(const std::string& cause, bool is_last, bool has_everyone);

 private:
  const job::Job& job_;
  std::optional<events::Participation> rounds_;
  bool has_trained_;
  std::uint64_t idle_rounds_ = 0;         // With all expected trainers, in this life of the aggregator.
  std::uint64_t rounds_of_outliers_ = 0;  // In a row, with no change of the model.
  bool has_outlier_ = false;              // The open round has.
  std::string last_rejection_;
};

}  // namespace fedring::roles::aggregator
