// For each ring, the round of its last commit that went into the model.
//
// Where uplinks are compressed, each commit leaves a residual, which the ring adds to its next commit. A ring
// keeps the residual only if the commit has counted. So each `Open` tells the ring its last counted round.
#pragma once

#include <map>

#include "roles/aggregator/rounds/commits.hpp"

namespace fedring::roles::aggregator {

class CountedRounds {
 public:
  CountedRounds(const job::Job& job, const std::optional<Progress>& resumed)
      : is_needed_(job.compression != job::Compression::none) {
    if (!resumed) return;
    for (const auto& [ring, round] : resumed->last_counted) rounds_[ring] = round;
  }

  /// These commits have gone into the model.
  void note(const Commits& commits) {
    if (!is_needed_) return;
    for (const auto& [ring, commit] : commits) {
      if (!commit.summary.shares.empty()) rounds_[ring] = commit.round;
    }
  }

  /// Forgets all rings' rounds, and presumes `round` for each ring until its next commit counts.
  void presume(Round round) {
    rounds_.clear();
    presumed_ = round;
  }

  [[nodiscard]] Round of(const RingId& ring) const {
    const auto found = rounds_.find(ring);
    return found == rounds_.end() ? presumed_ : found->second;
  }

  [[nodiscard]] const std::map<RingId, Round>& all() const { return rounds_; }

 private:
  bool is_needed_;
  std::map<RingId, Round> rounds_;
  Round presumed_;
};

}  // namespace fedring::roles::aggregator
