#include "roles/aggregator/requests/site_agents.hpp"

#include <fmt/core.h>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {

std::optional<std::string> SiteAgents::hear(const std::string& realm, const SiteNotReady& report, Round round,
                                            Time now) {
  const bool is_queued = report.state == SiteNotReady::State::queued;
  is_queued ? hear_queued(realm, round, now) : void(queued_since_.erase(realm));
  if (is_queued || report.state == SiteNotReady::State::running) {
    heard_at_[realm] = now;
    return std::nullopt;
  }
  if (refusals_.insert(realm).second)
    actions_.emplace_back(
        Record{events::Rejected{{realm, 0}, realm, round, "its site takes no part: " + report.cause}});
  if (round && make_a_quorum([this](const std::string& each) { return !refusals_.contains(each); }))
    return std::nullopt;
  return fmt::format("site {} takes no part: {}", quote(realm), printable(report.cause));
}

// The wait for the trainers of the job before to exit is not worth a warning.
void SiteAgents::hear_queued(const std::string& realm, Round round, Time now) {
  const std::uint32_t trainers = tier_.job().role_in(realm)->realms.at(realm);
  for (std::uint32_t index = 0; index < trainers; ++index) expected_.expect_soon({realm, index}, now);
  Time& since = queued_since_.try_emplace(realm, now).first->second;
  if (since > now - tier_.job().failure_timeout) return;
  since = Time::max();
  actions_.emplace_back(Record{
      events::Warning{{realm, 0}, realm, round, "its site is running other jobs, and has queued this one"}});
}

JobOffer::State SiteAgents::offer_state(bool has_quorum, Time now) {
  const Duration timeout = tier_.job().failure_timeout;
  const auto is_heard = [&](const std::string& realm) {
    return heard_at_.contains(realm) && now - heard_at_.at(realm) < timeout;
  };
  std::erase_if(queued_since_, [&](const auto& entry) { return !is_heard(entry.first); });
  if (has_quorum) had_quorum_at_ = now;
  const bool is_training = had_quorum_at_ && now - *had_quorum_at_ < timeout;
  if (is_training || !willing_at_ || make_a_quorum(is_heard)) willing_at_ = now;
  if (is_training) return JobOffer::State::training;
  const bool has_waited = now - willing_at_.value() > std::max(tier_.role().join_wait, timeout);
  return has_waited ? JobOffer::State::stalled : JobOffer::State::waiting;
}

bool SiteAgents::make_a_quorum(const std::function<bool(const std::string& realm)>& takes_part) const {
  std::set<RingId> rings;
  for (const TrainerId& id : tier_.job().expected_trainers()) {
    if (takes_part(id.realm)) rings.insert(RingId::of(tier_.member_for(id), tier_.job()));
  }
  return rings.size() >= expected_.quorum();
}

}  // namespace fedring::roles::aggregator
