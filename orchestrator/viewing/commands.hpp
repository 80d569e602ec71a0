// The commands that follow or steer a job that runs anywhere, through its broker.
#pragma once

#include "channels/stream/network.hpp"

namespace fedring::orchestrator {

/// Further exit statuses. `status_dead`: the aggregator is dead. `status_unknown`: the broker is unreachable,
/// or knows nothing of the job.
inline constexpr int status_dead = 3;
inline constexpr int status_unknown = 4;

/// Returns when the job is done or the user stops watching. Throws RunError if the job fails.
void watch(const job::Job& job, const channels::Network& network);

/// Serves the dashboard page until the user stops the program.
void serve_dashboard(const job::Job& job, const channels::Network& network, const job::Binding& binding);

// These return the exit status.

int print_status(const job::Job& job, const channels::Network& network, bool as_json);

/// Returns when the job has ended. Throws InputError if the broker does not let this user publish the
/// request.
int stop(const job::Job& job, const channels::Network& network);

}  // namespace fedring::orchestrator
