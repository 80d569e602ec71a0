// Which back end a view's ring runs on, from what its members have.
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

/// There is at least one member, and none that `obstacle_to_joining` objects to.
BackendChoice choose_backend(const job::TrainerRole& role, std::span<const CapableMember> members);

/// Why the back end that the role asks for cannot serve all these members, if it cannot.
std::optional<std::string> obstacle_to_joining(const job::TrainerRole& role,
                                               std::span<const CapableMember> members);

}  // namespace fedring::roles::aggregator
