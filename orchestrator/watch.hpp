// `fedring watch`: follows a job that runs anywhere, through its broker.
#pragma once

#include "channels/network.hpp"

namespace fedring::orchestrator {

/// Returns when the job is done or the user stops watching. Throws RunError if the job fails.
void watch(const job::Job& job, const channels::Network& network);

}  // namespace fedring::orchestrator
