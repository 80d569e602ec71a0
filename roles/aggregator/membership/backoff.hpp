// Records each trainer's failures, and decides how long they keep the trainer out of its ring.
//
// A member that is alive but of no use is *expelled*, and then *backs off*: it stays pending for a time that
// doubles with each expulsion. Otherwise the member would be admitted to every round, and hold up each. A
// record belongs to one incarnation, so a trainer that is started again has a clean record.
#pragma once

#include <map>

#include "roles/protocol/basics.hpp"

namespace fedring::roles::aggregator {

class Backoff {
 public:
  explicit Backoff(Duration failure_timeout) : failure_timeout_(failure_timeout) {}

  /// Returns whether this incarnation is new. Its record is then clean.
  bool meet(const TrainerId& id, Incarnation incarnation);
  /// The trainer has become pending.
  void note_join(const TrainerId& id, Incarnation incarnation, Time now);
  /// The trainer has left on purpose.
  void note_departure(const TrainerId& id);
  void note_commit(const TrainerId& committer) { departures_.erase(committer); }
  void note_expulsion(const TrainerId& id, Time now);
  void note_failed_probation(const TrainerId& id) { ++records_[id].probations_failed; }
  void note_broken_link(const TrainerId& id) { ++records_[id].broken_links; }
  /// The trainer has failed in a ring of one. Returns how often that has happened.
  int count_failure_alone(const TrainerId& id) { return ++records_[id].failures_alone; }
  /// Forgets the expulsions and the failures alone of a trainer that has long had none.
  void forgive_if_old(const TrainerId& id, Time now);

  [[nodiscard]] bool is_backing_off(const TrainerId& id, Time now) const {
    return now < records_.at(id).until;
  }
  [[nodiscard]] int broken_links(const TrainerId& id) const { return records_.at(id).broken_links; }
  /// The time in which a trainer that is admitted to a running job has to answer. A joiner that has frozen
  /// while pending must not cost its ring a whole failure timeout.
  [[nodiscard]] Duration probation(const TrainerId& id) const;

 private:
  struct TrainerRecord {
    Incarnation incarnation;
    int broken_links = 0;
    int failures_alone = 0;
    int probations_failed = 0;
    int expulsions = 0;
    Time until{};
  };

  [[nodiscard]] Duration backoff_time(int times_before) const;

  Duration failure_timeout_;
  std::map<TrainerId, TrainerRecord> records_;
  // How often each middle aggregator has left since its last commit, over all incarnations.
  std::map<TrainerId, int> departures_;
};

}  // namespace fedring::roles::aggregator
