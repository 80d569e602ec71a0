// `fedring report`: a page as a file, from the event logs of one job or of several.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fedring::orchestrator {

/// For one job's output folder the page is its dashboard, and for several it compares them. `file` may be
/// empty for the default. Returns the file. Throws InputError if a folder has no events.
std::filesystem::path write_report(const std::vector<std::string>& folders, std::filesystem::path file);

}  // namespace fedring::orchestrator
