// The processes that a job consists of, and how to start each.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "job/access.hpp"
#include "job/job.hpp"

namespace fedring::job {

struct Worker {
  enum class Kind : std::uint8_t { aggregator, trainer };

  std::string id;
  std::string role;
  Kind kind = Kind::trainer;
  std::string realm;  ///< Empty for the root aggregator.
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  ///< Added variables, for a role's own command.
  std::filesystem::path directory;                 ///< Where to start. Empty if anywhere will do.
};

struct Deployment {
  std::filesystem::path programs;  ///< The folder of fedring's programs. Empty to search PATH.
  Access access;                   ///< Its `kit` is the folder with all of the job's kits.
  std::optional<std::filesystem::path> out;
};

/// The root's shards, the middle aggregators, and then the expected trainers in order. The plan holds no
/// password, and no trainer that an agent starts. Throws InputError for a bad URL.
std::vector<Worker> plan(const Job& job, const Deployment& deployment);

/// Here the deployment's `kit` is the trainer's own. If the role names a program, the command is left empty.
Worker plan_trainer(const Job& job, const TrainerId& id, const Deployment& deployment);

/// Where a job's output goes unless the user says otherwise.
std::filesystem::path default_out(const Job& job);

}  // namespace fedring::job
