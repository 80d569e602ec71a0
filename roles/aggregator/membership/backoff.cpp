#include "roles/aggregator/membership/backoff.hpp"

#include <algorithm>

namespace fedring::roles::aggregator {
namespace {

constexpr int most_doublings = 6;
constexpr Duration first_probation = std::chrono::seconds(1);

}  // namespace

bool Backoff::meet(const TrainerId& id, Incarnation incarnation) {
  TrainerRecord& record = records_[id];
  if (record.incarnation == incarnation) return false;
  record = {incarnation};
  return true;
}

// A middle aggregator that its own trainers cannot reach leaves and comes back again and again, each time as
// a new incarnation.
void Backoff::note_join(const TrainerId& id, Incarnation incarnation, Time now) {
  meet(id, incarnation);
  const auto departures = departures_.find(id);
  if (departures != departures_.end() && departures->second > 1)
    records_[id].until = now + backoff_time(departures->second - 2);
}

void Backoff::note_departure(const TrainerId& id) {
  if (id.is_aggregator()) ++departures_[id];
}

void Backoff::note_expulsion(const TrainerId& id, Time now) {
  TrainerRecord& record = records_[id];
  record.until = now + backoff_time(record.expulsions++);
}

// A trainer is forgiven once it has stayed for as long as the longest time of backing off.
void Backoff::forgive_if_old(const TrainerId& id, Time now) {
  TrainerRecord& record = records_[id];
  if (now - record.until > backoff_time(most_doublings)) record.expulsions = record.failures_alone = 0;
}

// The probation doubles after each failure, so a trainer behind a slow link gets in too.
Duration Backoff::probation(const TrainerId& id) const {
  return first_probation * (1 << std::min(records_.at(id).probations_failed, most_doublings));
}

Duration Backoff::backoff_time(int times_before) const {
  return (failure_timeout_ + reconnect_time) * (2 << std::min(times_before, most_doublings));
}

}  // namespace fedring::roles::aggregator
