// A site's policy: all that a hub may ask of that site. A hub names a program and gives params. The command,
// its folder and its environment are the site's alone.
#pragma once

#include <filesystem>
#include <map>

#include "job/principal.hpp"
#include "orchestrator/site/param_rules.hpp"

namespace fedring::orchestrator {

struct SitePolicy {
  struct Program {
    std::vector<std::string> command;
    std::filesystem::path folder;
    ParamRule params;
  };

  std::filesystem::path file;
  std::filesystem::path out;
  std::map<std::string, Program> programs;
  std::uint64_t max_jobs = 1;
  std::uint64_t max_trainers = 1;  ///< In each job.
  /// How long a program may go on once its job is over.
  job::Duration exit_wait = std::chrono::minutes(1);
  std::uint64_t least_threshold = 0;  ///< Of secure aggregation. With 0, a job need not have that.

  [[nodiscard]] std::vector<std::string> program_names() const;
};

/// Throws InputError with every problem in the file.
SitePolicy load_policy(const std::filesystem::path& file);

/// Reads the job that a hub offers under `name`, trusting nothing in `text`. Throws InputError, with a cause
/// that the hub may be told, unless the policy allows the job at `site`.
job::Job admit(const SitePolicy& policy, const job::Principal& site, const std::string& name,
               const std::string& text);

/// A site also joins a job that does not wait for it.
std::uint32_t trainers_at(const std::string& realm, const job::Job& job);

}  // namespace fedring::orchestrator
