// Counts the rounds in which each realm's samples went into the model, and tells when a job trains nothing.
#pragma once

#include "job/tier.hpp"
#include "roles/aggregator/commits.hpp"

namespace fedring::roles::aggregator {

class Participation {
 public:
  /// A round that has left the model as it was.
  struct IdleRound {
    std::string cause;
    bool is_last = false;
    bool had_everyone = false;  ///< All expected trainers were members.
  };

  /// `tier` must outlive it.
  Participation(const job::Tier& tier, const std::optional<Progress>& resumed);

  /// These commits have changed the model.
  void count(const Commits& commits);
  /// Unknown if the job was begun by a release that did not count them.
  [[nodiscard]] const std::optional<events::Participation>& rounds() const { return rounds_; }

  void note(const events::Event& event);
  void note_outlier(const events::Rejected& rejected);
  /// Returns why the job is to fail, if it is: no round has changed the model, and `most` have tried or none
  /// is left; or outliers have kept the model from changing for `most` rounds.
  std::optional<std::string> count_idle_round(const IdleRound& round, std::uint64_t most);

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
