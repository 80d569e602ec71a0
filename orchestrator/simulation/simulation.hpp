// The simulator runs a job's real state machines in one thread, on virtual time. It injects a few random
// faults, and then the job must finish.
//
//   world/       the clock, the network, the broker and the disks
//   processes/   drivers that carry out the machines' actions in that world, with symbols for tensors
//   checkers/    the guarantees, which are checked after every action
//
// Every protocol decision is made by the classes in roles/, which the real drivers use too. The same job and
// seed always give the same run, and several threads may each run one.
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
  bool compared_bits = false;  ///< Whether the final model was compared with an undisturbed run's.
  Duration virtual_time{};
};

/// A `forgetful` hub asks for a second secure sum of a round, so that only the sites' own rules stop it.
enum class Hub : std::uint8_t { honest, forgetful };

Outcome simulate(job::Job job, std::uint64_t seed, const World::Transcript& transcript = {},
                 Hub hub = Hub::honest);

}  // namespace fedring::simulation
