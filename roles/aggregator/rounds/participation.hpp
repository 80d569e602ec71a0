// Counts the rounds in which each realm's samples went into the model.
#pragma once

#include <set>

#include "job/tier.hpp"
#include "roles/aggregator/rounds/commits.hpp"

namespace fedring::roles::aggregator {

class Participation {
 public:
  /// The tier's job must outlive this object.
  Participation(const job::Tier& tier, const std::optional<Progress>& resumed);

  /// These commits have changed the model.
  void note(const Commits& commits);
  void end_round();
  /// Empty if the job was begun by a release that did not count rounds.
  [[nodiscard]] const std::optional<events::RoundsByRealm>& rounds() const { return rounds_; }

 private:
  const job::Job& job_;
  std::optional<events::RoundsByRealm> rounds_;
  std::set<std::string> in_round_;
};

}  // namespace fedring::roles::aggregator
