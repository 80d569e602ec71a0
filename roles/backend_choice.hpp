// Which back end a view's ring runs on, from what its members have.
#pragma once

#include <span>

#include "roles/messages.hpp"

namespace fedring::roles::aggregator {

struct Equipped {
  TrainerId id;
  Equipment equipment;
};

struct BackendChoice {
  job::Backend backend = job::Backend::tcp;
  std::string why;
};

/// There is at least one member, and none that `misfit` objects to.
BackendChoice choose_backend(const job::TrainerRole& role, std::span<const Equipped> members);

/// Why the back end that the role asks for cannot serve all these members, if it cannot.
std::optional<std::string> misfit(const job::TrainerRole& role, std::span<const Equipped> members);

}  // namespace fedring::roles::aggregator
