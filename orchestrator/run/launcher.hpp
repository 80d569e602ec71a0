// `fedring run`: a whole job on this machine, as separate processes.
//
// The launcher starts the workers of the job's plan, and follows the job through the broker as `fedring
// watch` does. It restarts a worker or a private broker that crashes, up to `Supervised::most_restarts`
// times. After that the job goes on without the worker if it still has a quorum, and otherwise fails.
#pragma once

#include "job/plan.hpp"

namespace fedring::orchestrator {

inline constexpr std::size_t most_local_workers = 512;

struct RunOptions {
  bool secure = false;
  std::optional<job::Binding> dashboard;
  std::optional<std::uint64_t> from_round;
};

/// Starts a private broker unless `deployment` names one. With `options.secure` the broker is always private,
/// and every worker gets a throwaway kit. However the run ends, no process is left behind. Returns the exit
/// status. A worker's failure is thrown, with the end of the worker's output.
int launch(const job::Job& job, job::Deployment deployment, const RunOptions& options);

}  // namespace fedring::orchestrator
