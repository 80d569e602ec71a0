// `fedring import-flame`: a job of Flame's as one of fedring's.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fedring::orchestrator::flame {

struct Imported {
  std::string job;                 ///< Its file, which is valid.
  std::vector<std::string> notes;  ///< What is left for the user to do.
};

/// Throws InputError, naming all that is wrong or that fedring cannot express.
Imported import_job(const std::filesystem::path& folder);

}  // namespace fedring::orchestrator::flame
