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
    if (train.saved.has_value()) saved_ = train.saved;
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

 private:
  std::optional<Train> waiting_;
  Ticket wanted_;
  Payload saved_;  // Outlasts a round that is abandoned before the user's thread has taken the round.
};

/// Whether a forward pass may use each tensor as soon as it has been downloaded.
inline bool overlaps_downloads(const job::Job& job) {
  return job.steps && job.steps->schedule == job::Steps::Schedule::priority;
}

/// Whether the job lets the user's thread begin the round after `work` on provisional weights, as they
/// arrive.
inline bool may_run_ahead(const job::Job& job, const Train& work, bool has_tables) {
  if (!overlaps_downloads(job) || has_tables || !work.alone) return false;
  return !work.base_version.closing && work.base_version.round.value < job.rounds;
}

}  // namespace fedring::roles::trainer
