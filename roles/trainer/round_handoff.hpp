// Holds the round that waits for the user's thread. Only the newest round is kept, so the protocol never
// waits for the user.
#pragma once

#include <cassert>
#include <utility>

#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

class RoundHandoff {
 public:
  void put(const Train& train) {
    waiting_ = train;
    wanted_ = train.ticket;
    if (train.saved) saved_ = train.saved;
  }

  void abandon() {
    waiting_.reset();
    wanted_ = {};
  }

  [[nodiscard]] const std::optional<Train>& waiting() const { return waiting_; }
  /// Whether work on the ticket's round still counts.
  [[nodiscard]] bool is_wanted(Ticket ticket) const { return ticket == wanted_; }

  /// A round must be waiting.
  Train take() {
    assert(waiting_);
    Train train = std::exchange(waiting_, std::nullopt).value();
    train.saved = std::exchange(saved_, {});
    return train;
  }

  /// Undoes `take`, unless the round has been abandoned or replaced in the meantime.
  void put_back(Train train) {
    if (!saved_) saved_ = train.saved;
    if (is_wanted(train.ticket)) waiting_ = std::move(train);
  }

 private:
  std::optional<Train> waiting_;
  Ticket wanted_;
  StateId saved_;  // Outlasts a round that is abandoned before the user's thread has taken the round.
};

/// Whether a forward pass may use each tensor as soon as it has been downloaded.
inline bool overlaps_downloads(const job::Job& job) {
  return job.steps && job.steps->schedule != job::Steps::Schedule::fifo;
}

/// Whether a program that can evaluate does so as `round` begins. Steps are too short for an evaluation each,
/// so only the models of checkpoints are evaluated there.
inline bool begins_with_evaluation(const job::Job& job, Round round) {
  return round.value > 1 && (!job.steps || round.previous().value % job.checkpoint_every == 0);
}

/// The features of a trainer's program that cannot work on provisional weights.
struct ProgramNeeds {
  bool has_tables = false;
  bool evaluates = false;
};

/// Whether the user's thread may begin the round after `work` on provisional weights, as they arrive.
inline bool may_run_ahead(const job::Job& job, const Train& work, const ProgramNeeds& program) {
  if (!overlaps_downloads(job) || program.has_tables || !work.alone) return false;
  const Round round = work.base_version.round;
  if (work.base_version.closing || round.value >= job.rounds) return false;
  return !program.evaluates || !begins_with_evaluation(job, round.next());
}

}  // namespace fedring::roles::trainer
