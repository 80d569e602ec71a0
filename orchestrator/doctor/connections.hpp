// The doctor's checks of the connections to the broker and to the aggregator. They connect exactly as a
// trainer would, and send nothing that the job acts on.
#pragma once

#include "channels/stream/network.hpp"
#include "orchestrator/doctor/findings.hpp"

namespace fedring::orchestrator {

void check_connections(const job::Job& job, const job::TrainerId& id, const channels::Network& network,
                       Findings& findings);

}  // namespace fedring::orchestrator
