// Chooses the back end of a view's ring from the members' capabilities.
#pragma once

#include <span>

#include "roles/protocol/messages.hpp"

namespace fedring::roles::aggregator {

struct CapableMember {
  TrainerId id;
  Capabilities capabilities;
};

struct BackendChoice {
  job::Backend backend = job::Backend::tcp;
  std::string why;
};

/// There must be at least one member, and `obstacle_to_joining` must have found no obstacle.
BackendChoice choose_backend(const job::TrainerRole& role, std::span<const CapableMember> members);

/// Why the last of `members` cannot join the others, if it cannot: its local tables are in another folder, or
/// the back end that the role asks for cannot serve them all.
std::optional<std::string> obstacle_to_joining(const job::TrainerRole& role,
                                               std::span<const CapableMember> members);

}  // namespace fedring::roles::aggregator
