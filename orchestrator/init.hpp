// `fedring init`: a job and a script to start from.
#pragma once

#include <filesystem>

namespace fedring::orchestrator {

/// Writes job.json and train.py into `folder`, and says what to do next. `programs` is the folder of this
/// executable. Throws InputError, and writes nothing, if either file exists.
void write_starter(const std::filesystem::path& folder, bool for_torch,
                   const std::filesystem::path& programs);

}  // namespace fedring::orchestrator
