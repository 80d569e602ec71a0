#include "job/tier.hpp"

#include <algorithm>

namespace fedring::job {
namespace {

std::string outer_of(const std::string& realm) {
  const std::size_t slash = realm.rfind('/');
  return slash == std::string::npos ? "" : realm.substr(0, slash);
}

}  // namespace

std::optional<Tier> Tier::of(const Job& job, const std::string& realm) {
  Tier tier(job);
  if (realm.empty()) return tier;
  const auto role =
      std::ranges::find_if(job.middles, [&](const auto& each) { return each.realms.contains(realm); });
  if (role == job.middles.end()) return std::nullopt;
  tier.role_ = &*role;
  tier.realm_ = realm;
  return tier;
}

Tier Tier::above(const Job& job, const TrainerId& id) {
  for (std::string realm = id.is_aggregator() ? outer_of(id.realm) : id.realm;; realm = outer_of(realm)) {
    if (auto tier = of(job, realm)) return *std::move(tier);
  }
}

std::vector<Tier> Tier::middles(const Job& job) {
  std::vector<Tier> all;
  for (const AggregatorRole& role : job.middles) {
    for (const std::string& realm : role.realms) all.push_back(of(job, realm).value());
  }
  std::ranges::sort(all, {}, &Tier::realm);
  return all;
}

TrainerId Tier::member_for(TrainerId id) const {
  while (!serves(id)) id = above(*job_, id).id();
  return id;
}

bool Tier::knows(const TrainerId& id) const {
  return serves(id) &&
         (id.is_aggregator() ? of(*job_, id.realm).has_value() : job_->role_in(id.realm) != nullptr);
}

bool Tier::is_brokered(const TrainerId& id) const {
  const std::string below =
      id.is_aggregator() ? of(*job_, id.realm).value().role().name : job_->role_in(id.realm)->name;
  return job_->brokered.contains(std::minmax(below, role_->name));
}

bool Tier::has_brokered() const {
  return std::ranges::any_of(job_->brokered, [this](const auto& pair) {
    return pair.first == role_->name || pair.second == role_->name;
  });
}

std::map<std::string, std::uint32_t> Tier::realms() const {
  std::map<std::string, std::uint32_t> within;
  for (const TrainerRole& role : job_->trainers) {
    for (auto each = role.realms.lower_bound(realm_);
         each != role.realms.end() && each->first.starts_with(realm_); ++each) {
      if (is_within(each->first, realm_)) within.insert(*each);
    }
  }
  return within;
}

std::set<TrainerId> Tier::expected() const {
  std::set<TrainerId> ids;
  for (const auto& [realm, count] : realms()) {
    const TrainerId id = member_for({realm});
    for (std::uint32_t index = 0; index < count; ++index)
      ids.insert(id.is_aggregator() ? id : TrainerId{realm, index});
  }
  return ids;
}

std::size_t Tier::committers_among(const std::set<TrainerId>& ids) const {
  return std::ranges::count_if(ids, [this](const TrainerId& id) {
    return id.is_aggregator() || id.index == 0 || !job_->role_in(id.realm)->ring;
  });
}

// A job with a deadline is meant to do without stragglers, so one of two sites is enough there.
std::size_t Tier::quorum(const std::set<TrainerId>& ids) const {
  if (role_->quorum) return *role_->quorum;
  const std::size_t all = std::max<std::size_t>(committers_among(ids), 1);
  const std::size_t most = role_->deadline ? (all + 1) / 2 : all / 2 + 1;
  return std::min<std::size_t>(
      {most, role_->target.value_or(most), role_->select ? role_->select->of(all) : most});
}

}  // namespace fedring::job
