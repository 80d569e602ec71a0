#include "roles/aggregator/requests/site_agents.hpp"

#include <fmt/core.h>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {

std::optional<std::string> SiteAgents::hear(const std::string& realm, const SiteNotReady& report, Round round,
                                            Time now) {
  if (report.state == SiteNotReady::State::queued) {
    const std::uint32_t trainers = tier_.job().role_in(realm)->realms.at(realm);
    for (std::uint32_t index = 0; index < trainers; ++index) expected_.expect_soon({realm, index}, now);
    return std::nullopt;
  }
  if (refusals_.insert(realm).second)
    actions_.emplace_back(
        Record{events::Rejected{{realm, 0}, realm, round, "its site takes no part: " + report.cause}});
  if (round && leave_a_quorum()) return std::nullopt;
  return fmt::format("site {} takes no part: {}", quote(realm), printable(report.cause));
}

bool SiteAgents::leave_a_quorum() const {
  std::set<RingId> rings;
  for (const TrainerId& id : tier_.job().expected_trainers()) {
    if (!refusals_.contains(id.realm)) rings.insert(RingId::of(tier_.member_for(id), tier_.job()));
  }
  return rings.size() >= expected_.quorum();
}

}  // namespace fedring::roles::aggregator
