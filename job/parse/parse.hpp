// Reads and validates job files. configs/job.schema.json describes the same format to editors.
#pragma once

#include <filesystem>
#include <string>

#include "job/job.hpp"

namespace fedring::job {

inline constexpr std::size_t max_job_bytes = std::size_t{1} << 20U;

/// Throws InputError with every problem, one to a line. Opens no file but the job's own.
Job load(const std::filesystem::path& file);

/// The text of any file that has a job's limits. Throws InputError, which says that the file is not `what`.
std::string read_text(const std::filesystem::path& file, const char* what = "a job file");

/// As `load`, for a file whose `bytes` are already in memory.
Job parse(const std::filesystem::path& file, std::string bytes);

}  // namespace fedring::job
