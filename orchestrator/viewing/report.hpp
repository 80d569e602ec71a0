// `fedring report`: the dashboard's page as a file, from a job's event log.
#pragma once

#include <filesystem>

namespace fedring::orchestrator {

/// `folder` is the job's output folder. Throws InputError if the folder has no events.
void write_report(const std::filesystem::path& folder, const std::filesystem::path& file);

}  // namespace fedring::orchestrator
