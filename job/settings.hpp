// The settings that decide what a job learns. Every site's copy of the job file must agree on them,
// while paths, timeouts, realms and the number of rounds are free to differ.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "job/job.hpp"

namespace fedring::job {

/// The version of frames and of messages through the broker. All of a job's processes must have the same.
inline constexpr std::uint8_t protocol_version = 10;

/// Values by their path in the job file, with the defaults filled in.
using Settings = std::map<std::string, std::string>;

Settings settings_of(const Job& job);

/// The settings that a checkpoint's job must share with `job`. They leave out how tensors travel, and add the
/// params, the roles' commands and the data. Sites may differ in the latter, but a change in the aggregator's
/// copy means that the user has another job in mind.
Settings checkpoint_settings_of(const Job& job);

/// The members of a JSON object, such as `Job::params`, each under `section`.KEY.
Settings settings_in(const std::string& object, const std::string& section);

/// "seed is 1 here and 2 there; ...", if they differ.
std::optional<std::string> difference(const Settings& here, const Settings& there);

}  // namespace fedring::job
