#include "roles/aggregator/membership/committer_links.hpp"

#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {
namespace {

constexpr int most_redials_without_progress = 10;

}  // namespace

std::optional<RingId> CommitterLinks::greet(LinkId link, const Hello& hello) {
  RingId ring = members_.ring_of(hello.id);
  const auto old = uplinks_.find(ring);
  if (!members_.is_committer(hello.id, hello.incarnation) ||
      (old != uplinks_.end() && old->second.link > link)) {
    actions_.emplace_back(HangUp{link});
    return std::nullopt;
  }
  hang_up(ring);
  uplinks_[ring] = {link, hello};
  return ring;
}

// A link that connects and then drops before a slice is through is no better than none.
void CommitterLinks::note_redial(const RingId& ring, Round round, Time now) {
  if (!members_.listening(now)) return;  // This process may have been frozen, and be reading old hellos.
  const Hello& hello = uplinks_.at(ring).hello;
  const Redials last = std::exchange(redials_[ring], {{round, hello.held, hello.slices_moved.value_or(0)}});
  if (last.transfer_state != redials_[ring].transfer_state) return;
  redials_[ring].without_progress = last.without_progress + 1;
  if (redials_[ring].without_progress % most_redials_without_progress == 0)
    members_.expel(hello.id, "its link to the aggregator keeps dropping before a slice is through", now);
}

bool CommitterLinks::progresses(const RingId& ring) const {
  const auto redials = redials_.find(ring);
  return redials == redials_.end() || redials->second.without_progress < 2;
}

void CommitterLinks::lose(LinkId link) {
  std::erase_if(uplinks_, [&](const auto& entry) { return entry.second.link == link; });
}

void CommitterLinks::hang_up(const RingId& ring) {
  if (const auto uplink = uplinks_.extract(ring)) actions_.emplace_back(HangUp{uplink.mapped().link});
}

void CommitterLinks::hang_up_on_former_committers() {
  for (auto each = uplinks_.begin(); each != uplinks_.end();) {
    const auto& [ring, uplink] = *each++;
    if (!members_.is_committer(uplink.hello.id, uplink.hello.incarnation)) hang_up(RingId(ring));
  }
}

std::optional<RingId> CommitterLinks::ring_on(LinkId link) const {
  const auto uplink = std::ranges::find(uplinks_, link, [](const auto& entry) { return entry.second.link; });
  return uplink == uplinks_.end() ? std::nullopt : std::optional(uplink->first);
}

// A committer may reach the broker and not the aggregator. Its heartbeats must not hold the round for ever. A
// committer dials shard 0 last, so a link here shows that the committer has reached all shards.
void CommitterLinks::expel_unreachable(Time now, const std::vector<std::string>& addresses) {
  auto before = std::exchange(unlinked_since_, {});
  if (!members_.listening(now)) return;
  std::vector<TrainerId> unreachable;
  for (const auto& [ring, view] : members_.views()) {
    if (uplinks_.contains(ring)) continue;
    const TrainerId& committer = view.committing().id;
    const Time since = unlinked_since_[committer] = before.try_emplace(committer, now).first->second;
    if (now - since > job_.failure_timeout + reconnect_time) unreachable.push_back(committer);
  }
  for (const TrainerId& id : unreachable)
    members_.expel(id, "it cannot reach the aggregator at " + listing(addresses), now);
}

}  // namespace fedring::roles::aggregator
