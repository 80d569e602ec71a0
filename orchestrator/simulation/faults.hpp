// What can go wrong, by name.
#pragma once

#include <span>
#include <string_view>

#include "orchestrator/simulation/cluster.hpp"

namespace fedring::simulation {

struct Fault {
  std::string_view name;
  /// Chooses a victim, and undoes the harm within `longest_fault`, unless it is a death or a severed link.
  void (*strike)(Cluster&);
  /// If it alone strikes and nobody is dropped, the final model has the bits of an undisturbed run.
  bool keeps_bits = false;
};

std::span<const Fault> all_faults();

/// Long enough for every timeout to run out, which half of the faults are not.
inline Duration longest_fault(const job::Job& job) {
  return 3 * (job.failure_timeout + roles::reconnect_time);
}

}  // namespace fedring::simulation
