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
  void note(const Commits& commits, const BaseVersion& base_version) {
    if (!is_needed_) return;
    for (const auto& [ring, commit] : commits) {
      if (commit.summary.shares.empty()) continue;
      if (base_version.ends_round()) {
        rounds_[ring] = commit.round;
      } else {
        fragments_[ring] = base_version;
      }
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

  /// A restart goes back to the start of a round, so no checkpoint has this.
  [[nodiscard]] std::optional<BaseVersion> fragment_of(const RingId& ring) const {
    const auto found = fragments_.find(ring);
    return found == fragments_.end() ? std::nullopt : std::optional(found->second);
  }

  [[nodiscard]] const std::map<RingId, Round>& all() const { return rounds_; }

 private:
  bool is_needed_;
  std::map<RingId, Round> rounds_;
  std::map<RingId, BaseVersion> fragments_;
  Round presumed_;
};

}  // namespace fedring::roles::aggregator
