#include "roles/aggregator/membership/expected_members.hpp"

#include <algorithm>
#include <cassert>

namespace fedring::roles::aggregator {

ExpectedMembers::ExpectedMembers(const job::Tier& tier, const ChannelManager& members,
                                 const std::optional<Progress>& resumed,
                                 const std::optional<std::vector<TrainerId>>& known)
    : tier_(tier),
      members_(members),
      is_resumed_(resumed.has_value()),
      expected_(tier.expected()),
      quorum_(tier.quorum(expected_)) {
  std::set<TrainerId> awaited = expected_;
  if (resumed) awaited.insert(resumed->members.begin(), resumed->members.end());
  awaited_ = known.value_or(std::vector(awaited.begin(), awaited.end()));
  std::erase_if(awaited_, [&](const TrainerId& id) { return !tier.knows(id); });
}

void ExpectedMembers::forget_revoked() {
  const auto is_revoked = [this](const TrainerId& id) { return members_.is_revoked(id); };
  expected_ = tier_.expected();
  std::erase_if(expected_, is_revoked);
  std::erase_if(awaited_, is_revoked);
  quorum_ = tier_.quorum(expected_);
}

void ExpectedMembers::hear_gathering(const TrainerHeartbeat& middle, Time now) {
  assert(middle.id.is_aggregator());
  middles_[middle.id] = {middle.below.value_or(Roster{}), now};
}

bool ExpectedMembers::awaits_anyone(Time now) const {
  return expects_anyone_soon(now) ||
         std::ranges::any_of(awaited_, [&](const TrainerId& id) { return awaits(id, now); });
}

bool ExpectedMembers::expects_anyone_soon(Time now) const {
  return std::ranges::any_of(due_by_, [&](const auto& entry) {
    return expects_soon(entry.first, now) && !members_.has_come(tier_.member_for(entry.first));
  });
}

// A member that outlived the last aggregator needs only a moment to find this aggregator. A trainer that the
// job expects may still have to be started. When that wait is over, a middle aggregator that has any trainers
// gets another moment, to learn that the wait is over and to apply with the trainers that it has.
bool ExpectedMembers::awaits(const TrainerId& id, Time now) const {
  if (members_.has_come(id)) return false;

  const Duration moment = tier_.job().failure_timeout + reconnect_time;
  Duration patience = is_resumed_ || is_hurried_ ? moment : Duration{};
  if (expected_.contains(id) && !is_hurried_) patience = std::max(patience, tier_.role().join_wait);
  const auto has_trainers = [](const auto& entry) { return !entry.second.pending.empty(); };
  const Roster* below = roster_below(id, now);
  if (below != nullptr && std::ranges::any_of(below->realms, has_trainers)) patience += moment;
  return waited(now) < patience;
}

bool ExpectedMembers::have_quorum() const {
  std::set<RingId> rings;
  for (const auto& [id, trainer] : members_.trainers()) {
    if (!trainer.capabilities.group || members_.has_come(id)) rings.insert(members_.ring_of(id));
  }
  return rings.size() >= quorum_;
}

std::vector<std::string> ExpectedMembers::absent(bool is_gathering, Time now) const {
  std::vector<std::string> names;
  for (const TrainerId& id : is_gathering ? awaited_ : std::vector(expected_.begin(), expected_.end())) {
    const auto known = members_.trainers().find(id);
    if (known != members_.trainers().end() && (is_gathering || known->second.admitted)) continue;
    if (known == members_.trainers().end() && members_.has_come(id)) continue;  // Its realm has fewer ranks.
    if (const Roster* below = roster_below(id, now); below != nullptr && !below->waiting_for.empty()) {
      names.insert(names.end(), below->waiting_for.begin(), below->waiting_for.end());
    } else {
      names.push_back(id.text());
    }
  }
  return names;
}

std::map<TrainerId, Roster> ExpectedMembers::gathering_middles(Time now) const {
  std::map<TrainerId, Roster> rosters;
  for (const auto& [id, middle] : middles_) {
    if (roster_below(id, now) != nullptr) rosters[id] = middle.roster;
  }
  return rosters;
}

const Roster* ExpectedMembers::roster_below(const TrainerId& id, Time now) const {
  const auto found = middles_.find(id);
  if (found == middles_.end() || members_.trainers().contains(id)) return nullptr;
  return now - found->second.heard_at < tier_.job().failure_timeout ? &found->second.roster : nullptr;
}

}  // namespace fedring::roles::aggregator
