#include "roles/aggregator/membership/ring_faults.hpp"

namespace fedring::roles::aggregator {
namespace {

constexpr Duration repair_delay = std::chrono::milliseconds(500);

}  // namespace

// A link that drops packets takes a failure timeout to fail, so faults that are much further apart are
// unrelated. NCCL, which names no peer, may take far longer to fail. NCCL's faults are related until the ring
// commits.
void RingFaults::report(const RingId& ring, const TrainerId& reporter, const RingFault& fault, Time now) {
  Ring& state = rings_[ring];
  if (state.due) return;
  const bool is_long_ago = now - state.reported_at > 3 * (failure_timeout_ + reconnect_time + repair_delay);
  const bool is_unrelated = is_long_ago && (fault.peer != reporter || state.has_committed);
  state = {{ring, reporter, fault, is_unrelated ? 0 : state.last.attempt}, now, now + repair_delay};
}

void RingFaults::note_view(const RingId& ring) {
  if (const auto state = rings_.find(ring); state != rings_.end()) state->second.due.reset();
}

void RingFaults::note_commit(const RingId& ring) {
  if (const auto state = rings_.find(ring); state != rings_.end()) state->second.has_committed = true;
}

std::vector<RingFaults::Report> RingFaults::take_due(Time now) {
  std::vector<Report> reports;
  for (auto& [ring, state] : rings_) {
    if (!state.due || now < *state.due) continue;
    state.due.reset();
    ++state.last.attempt;
    reports.push_back(state.last);
  }
  return reports;
}

}  // namespace fedring::roles::aggregator
