// `fedring simulate`: tries a job's topology and timeouts against faults, without starting a process.
#pragma once

#include "job/job.hpp"

namespace fedring::orchestrator {

/// Runs the seeds from 1 to `seeds` on all cores. Throws RunError, with the lowest seed that breaks a
/// promise.
void simulate_many(const job::Job& job, std::uint64_t seeds);

/// Prints one seed's transcript. Throws RunError if it breaks a promise.
void replay(const job::Job& job, std::uint64_t seed);

}  // namespace fedring::orchestrator
