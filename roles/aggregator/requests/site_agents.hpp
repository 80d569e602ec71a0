// Hears the sites' agents, and decides whether the job can go on and how it ranks among their jobs.
#pragma once

#include <functional>

#include "roles/aggregator/membership/expected_members.hpp"

namespace fedring::roles::aggregator {

class SiteAgents {
 public:
  /// All arguments must outlive this object.
  SiteAgents(const job::Tier& tier, ExpectedMembers& expected, Actions& actions)
      : tier_(tier), expected_(expected), actions_(actions) {}

  /// Returns why the job is to fail. A job that has yet to train fails at any refusal, since its user means
  /// all of its sites to take part. `round` is none until then.
  std::optional<std::string> hear(const std::string& realm, const SiteNotReady& report, Round round,
                                  Time now);
  /// The site is taking the job up again.
  void forget(const std::string& realm) { refusals_.erase(realm); }

  /// Call this at each tick.
  JobOffer::State offer_state(bool has_quorum, Time now);
  /// Whether the job lacks only sites that are busy with other jobs.
  [[nodiscard]] bool is_queued(Time now) const {
    return !queued_since_.empty() && willing_at_ && now - *willing_at_ < tier_.job().failure_timeout;
  }

 private:
  void hear_queued(const std::string& realm, Round round, Time now);
  [[nodiscard]] bool make_a_quorum(const std::function<bool(const std::string& realm)>& takes_part) const;

  const job::Tier& tier_;
  ExpectedMembers& expected_;
  Actions& actions_;
  // These three are by realm.
  std::set<std::string> refusals_;
  std::map<std::string, Time> heard_at_;
  std::map<std::string, Time> queued_since_;  // The end of time, once the user has been told.
  std::optional<Time> had_quorum_at_;
  std::optional<Time> willing_at_;  // When the sites that were heard last made a quorum.
};

}  // namespace fedring::roles::aggregator
