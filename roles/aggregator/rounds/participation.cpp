#include "roles/aggregator/rounds/participation.hpp"

#include <utility>

namespace fedring::roles::aggregator {

Participation::Participation(const job::Tier& tier, const std::optional<Progress>& resumed)
    : job_(tier.job()), rounds_(resumed ? resumed->participation : events::RoundsByRealm{}) {
  for (const auto& [realm, expected] : tier.realms()) {
    if (rounds_ && expected > 0) rounds_->try_emplace(realm);
  }
}

void Participation::note(const Commits& commits) {
  for (const auto& [ring, commit] : commits) {
    for (const Share& share : commit.summary.shares) in_round_.insert(share.trainer.realm);
  }
}

void Participation::end_round() {
  for (const std::string& realm : std::exchange(in_round_, {})) {
    if (rounds_ && job_.role_in(realm) != nullptr) ++(*rounds_)[realm];
  }
}

}  // namespace fedring::roles::aggregator
