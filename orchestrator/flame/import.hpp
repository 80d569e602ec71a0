// `fedring import-flame`: converts a Flame job into a fedring job.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fedring::orchestrator::flame {

struct Imported {
  std::string job;                 ///< The text of a valid job file.
  std::vector<std::string> notes;  ///< What is left for the user to do.
};

/// Throws InputError, naming all that is wrong or that fedring cannot express.
Imported import_job(const std::filesystem::path& folder);

}  // namespace fedring::orchestrator::flame
