// Hears the agents of the sites that run no trainer of this job, and decides whether the job can go on.
#pragma once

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

 private:
  [[nodiscard]] bool leave_a_quorum() const;

  const job::Tier& tier_;
  ExpectedMembers& expected_;
  Actions& actions_;
  std::set<std::string> refusals_;  // By realm.
};

}  // namespace fedring::roles::aggregator
