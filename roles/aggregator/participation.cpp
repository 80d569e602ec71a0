#include "roles/aggregator/participation.hpp"

#include <fmt/core.h>

#include <set>
#include <utility>

namespace fedring::roles::aggregator {

Participation::Participation(const job::Tier& tier, const std::optional<Progress>& resumed)
    : job_(tier.job()),
      rounds_(resumed ? resumed->participation : events::Participation{}),
      has_trained_(resumed && resumed->aggregations > 0) {
  for (const auto& [realm, expected] : tier.realms()) {
    if (rounds_ && expected > 0) rounds_->try_emplace(realm);
  }
}

void Participation::count(const Commits& commits) {
  has_trained_ = true;
  has_outlier_ = false;
  rounds_of_outliers_ = 0;
  std::set<std::string> realms;
  for (const auto& [ring, commit] : commits) {
    for (const Share& share : commit.summary.shares) realms.insert(share.trainer.realm);
  }
  for (const std::string& realm : realms) {
    if (rounds_ && job_.role_in(realm) != nullptr) ++(*rounds_)[realm];
  }
}

void Participation::note(const events::Event& event) {
  if (const auto* rejected = std::get_if<events::Rejected>(&event))
    last_rejection_ = fmt::format("; {} was left out, as {}", rejected->trainer.text(), rejected->cause);
}

// Every site reads why a job has failed, and an outlier's own cause has its count of samples or its change.
void Participation::note_outlier(const events::Rejected& rejected) {
  has_outlier_ = true;
  last_rejection_ = fmt::format("; {} was left out as an outlier (outlier_margin)", rejected.trainer.text());
}

std::optional<std::string> Participation::count_idle_round(const IdleRound& round, std::uint64_t most) {
  rounds_of_outliers_ = std::exchange(has_outlier_, false) ? rounds_of_outliers_ + 1 : 0;
  if (rounds_of_outliers_ == most)
    return fmt::format("outliers have left the model unchanged for {} rounds{}", most, last_rejection_);
  if (round.had_everyone) ++idle_rounds_;
  const bool is_clear = round.is_last || idle_rounds_ >= most;
  if (has_trained_ || !is_clear) return std::nullopt;
  return fmt::format("no round has changed the model: {}{}", round.cause, last_rejection_);
}

}  // namespace fedring::roles::aggregator
