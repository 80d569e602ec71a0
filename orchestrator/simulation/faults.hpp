// The faults that the simulator injects.
#pragma once

#include <span>
#include <string_view>

#include "orchestrator/simulation/cluster.hpp"

namespace fedring::simulation {

struct Fault {
  std::string_view name;
  /// Chooses a victim. The fault ends within `longest_fault`, unless it is a crash or a link that is cut for
  /// good.
  void (*strike)(Cluster&);
  /// If only such faults strike and nobody is dropped, the final model has the bits of an undisturbed run.
  bool keeps_bits = false;
};

std::span<const Fault> all_faults();

/// The longest fault outlasts every timeout. Half of the faults are shorter than `failure_timeout_s`.
inline Duration longest_fault(const job::Job& job) {
  return 3 * (job.failure_timeout + roles::reconnect_time);
}

}  // namespace fedring::simulation
