#include "roles/aggregator/rounds/round_commits.hpp"

#include <algorithm>
#include <cassert>

namespace fedring::roles::aggregator {

void RoundCommits::add_pending(const RingId& ring, PendingCommit commit) {
  assert(!has_counted(ring));
  pending_[ring] = std::move(commit);
}

void RoundCommits::drop_pending_if(
    const std::function<bool(const RingId&, const PendingCommit&)>& is_dropped) {
  std::erase_if(pending_, [&](const auto& entry) { return is_dropped(entry.first, entry.second); });
}

std::vector<RingId> RoundCommits::pending_rings() const {
  std::vector<RingId> rings;
  rings.reserve(pending_.size());
  for (const auto& [ring, commit] : pending_) rings.push_back(ring);
  std::ranges::sort(rings, {},
                    [this](const RingId& ring) { return std::tie(pending_.at(ring).round, ring); });
  return rings;
}

std::vector<events::Event> RoundCommits::count(const RingId& ring, const UploadReceived& upload, Round round,
                                               Time now) {
  assert(pending_.contains(ring));
  assert(!has_counted(ring));
  PendingCommit commit = std::move(pending_.extract(ring).mapped());
  commit.phases.upload += job::in_seconds(now - commit.arrived_at);
  std::vector<events::Event> new_events;
  counted_[ring] = validate(ring, commit, upload, round, new_events);
  return new_events;
}

void RoundCommits::leave_out_all() {
  for (auto& [ring, commit] : counted_) commit.summary.shares.clear();
}

}  // namespace fedring::roles::aggregator
