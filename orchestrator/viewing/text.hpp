// Writes a job's status as lines for a terminal. Text that came from the broker is made printable.
#pragma once

#include "orchestrator/viewing/job_status.hpp"

namespace fedring::orchestrator {

/// The last round's figures. `dashboard.recent` must not be empty.
std::string round_line(const roles::Dashboard& dashboard);
std::string final_line(const roles::events::Eval& eval);
std::string site_line(const std::string& realm, const std::optional<roles::SiteStatus>& agent);

/// A progress bar with the headline, the realms with where their time goes, and the traffic.
std::vector<std::string> overview(const JobStatus& job_status);

}  // namespace fedring::orchestrator
