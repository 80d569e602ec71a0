#include "roles/aggregator/rounds/participation.hpp"

#include <set>

namespace fedring::roles::aggregator {

Participation::Participation(const job::Tier& tier, const std::optional<Progress>& resumed)
    : job_(tier.job()), rounds_(resumed ? resumed->participation : events::RoundsByRealm{}) {
  for (const auto& [realm, expected] : tier.realms()) {
    if (rounds_ && expected > 0) rounds_->try_emplace(realm);
  }
}

void Participation::count(const Commits& commits) {
  std::set<std::string> realms;
  for (const auto& [ring, commit] : commits) {
    for (const Share& share : commit.summary.shares) realms.insert(share.trainer.realm);
  }
  for (const std::string& realm : realms) {
    if (rounds_ && job_.role_in(realm) != nullptr) ++(*rounds_)[realm];
  }
}

}  // namespace fedring::roles::aggregator
