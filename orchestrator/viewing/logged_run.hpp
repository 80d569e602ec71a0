// Rebuilds what is known of a job from its event log.
#pragma once

#include <filesystem>

#include "orchestrator/viewing/job_status.hpp"

namespace fedring::orchestrator {

struct LoggedRun {
  JobStatus status;
  job::Settings settings;  ///< With the params.
  /// The evaluation of the best model or, if the job keeps none, the last evaluation.
  std::optional<roles::events::Eval> result;
};

/// `folder` is the job's output folder. Throws InputError if the folder has no events.
LoggedRun read_run(const std::filesystem::path& folder);

}  // namespace fedring::orchestrator
