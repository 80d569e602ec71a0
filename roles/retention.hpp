// Which of a site's saved states it may yet need. A state is known by the round after which it was saved.
#pragma once

#include <set>

#include "roles/trainer_io.hpp"

namespace fedring::roles::trainer {

using SavedRounds = std::set<Round>;

/// The state that a trainer had after `round`, which it may have taken no part in.
std::optional<Round> newest_up_to(const SavedRounds& saved, Round round);

/// The state after `last`, for a restart of this process alone, and the state at each of the checkpoints.
/// States from later than `last` belong to work that did not count.
SavedRounds needed_of(const SavedRounds& saved, Round last, const CheckpointRounds& checkpoints);

}  // namespace fedring::roles::trainer
