// Decides which saved states a site may yet need. A state is known by the round after which it was saved.
#pragma once

#include <set>

#include "roles/trainer/io.hpp"

namespace fedring::roles::trainer {

using SavedRounds = std::set<Round>;

/// The state that a trainer had after `round`, even if the trainer took no part in that round.
std::optional<Round> newest_up_to(const SavedRounds& saved, Round round);

/// The state after `last`, for a restart of this process alone, and the state at each of the checkpoints.
/// States from later than `last` belong to work that did not count.
SavedRounds needed_of(const SavedRounds& saved, Round last, const KeptCheckpoints& checkpoints);

/// `needed_of` for a program's states, together with the state of the open round itself. A trainer that has
/// restarted keeps that state, since the other members may still commit the result that the trainer helped to
/// make.
SavedRounds needed_states(const SavedRounds& saved, const Retain& retain);

/// `needed_of` for residuals, which are known by the round of the commit that left them.
SavedRounds needed_residuals(const SavedRounds& saved, const Retain& retain);

/// Which of a program's saved states a `Restore` is answered with.
struct StateChoice {
  enum class Kind : std::uint8_t {
    /// Nothing is saved. The program keeps its initial state, which is saved as that of round 0 for a job
    /// that goes back to before this trainer's first round.
    initial,
    saved,    ///< The state of `round` is the one that the trainer had before the round to be restored.
    too_new,  ///< Even the oldest state, of `round`, is from later. The trainer must refuse to go on.
  };

  Kind kind = Kind::initial;
  Round round;
};
StateChoice state_to_restore(const SavedRounds& saved, const Restore& restore);

/// The residual of the ring's last commit that counted.
std::optional<Round> residual_to_restore(const SavedRounds& saved, const Restore& restore);

/// For the ranks of a process group, which must go on from the same round: the round that some ranks have
/// saved and others have not, because the group ended while they were saving it.
std::optional<Round> unfinished_save(std::span<const SavedRounds> ranks);

/// Whether the state after the round of `trained` is to be saved, now that the ring is at `open`. A round
/// that closed without this trainer has still moved the trainer's optimiser and local tensors. A round that
/// the job has undone, by going back to a checkpoint, is to be forgotten.
bool is_worth_saving(const BaseVersion& trained, const BaseVersion& open);

}  // namespace fedring::roles::trainer
