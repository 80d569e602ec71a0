// `fedring run`: a whole job on this machine, as separate processes.
#pragma once

#include "job/plan.hpp"

namespace fedring::orchestrator {

inline constexpr std::size_t most_local_workers = 512;

struct RunOptions {
  bool secure = false;
  std::optional<job::Binding> dashboard;
  std::optional<std::uint64_t> from_round;
};

/// Starts a private broker unless `deployment` names one. With `secure` it always does, and everyone gets a
/// throwaway kit. However it ends, no process is left behind.
/// Returns the exit status. A worker's failure is thrown, with the worker's own words.
int launch(const job::Job& job, job::Deployment deployment, const RunOptions& options);

}  // namespace fedring::orchestrator
