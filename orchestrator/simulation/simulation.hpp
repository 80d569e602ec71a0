// Runs a job's real state machines on virtual time, through a storm of faults and then a calm in which the
// job must finish. The same job and seed always give the same run. Any thread may run one.
#pragma once

#include <optional>
#include <string>

#include "orchestrator/simulation/world/world.hpp"

namespace fedring::simulation {

/// More rounds would add time and little else.
inline constexpr std::uint64_t most_simulated_rounds = 6;

struct Outcome {
  std::optional<std::string> violation;
  std::uint64_t faults = 0;
  bool compared_bits = false;  ///< With those of an undisturbed run.
  Duration virtual_time{};
};

Outcome simulate(job::Job job, std::uint64_t seed, const World::Transcript& transcript = {});

}  // namespace fedring::simulation
