// What `fedring plan --link` prints.
#pragma once

#include <string>

#include "orchestrator/planning/estimate.hpp"

namespace fedring::orchestrator::planning {

/// The workload as it was understood, a table of estimates, and the setting to use.
std::string advice(const Workload& workload);

}  // namespace fedring::orchestrator::planning
