// Writes a job's status in Prometheus's text format.
#pragma once

#include "orchestrator/viewing/job_status.hpp"

namespace fedring::orchestrator {

std::string metrics_of(const JobStatus& job_status);

}  // namespace fedring::orchestrator
