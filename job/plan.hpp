// The processes that a job consists of, and how to start each.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "job/job.hpp"

namespace fedring::job {

struct Worker {
  enum class Kind : std::uint8_t { aggregator, trainer };

  std::string id;
  std::string role;
  Kind kind = Kind::trainer;
  std::string realm;  ///< Empty for the root aggregator.
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  ///< To add. Only a role's own command needs any.
  std::filesystem::path directory;                 ///< To start in. Empty if any will do.
};

struct Deployment {
  std::filesystem::path programs;  ///< The folder of fedring's programs. Empty to search PATH.
  std::optional<Address> broker;
  std::optional<std::filesystem::path> out;
};

/// The root's shards, the middle aggregators, and then the expected trainers in order.
std::vector<Worker> plan(const Job& job, const Deployment& deployment);

/// The broker that `flag` names, or else FEDRING_BROKER, or else the job. Throws InputError for a bad URL.
std::optional<Address> choose_broker(const Job& job, const std::string& flag);

/// The same, for a process that cannot do without one.
Address require_broker(const Job& job, const std::string& flag);

/// `flag`, or the environment variable if the flag is empty.
std::string flag_or_environment(const std::string& flag, const char* variable);

/// Where a job's output goes unless the user says otherwise.
std::filesystem::path default_out(const Job& job);

}  // namespace fedring::job
