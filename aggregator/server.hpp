// The aggregator process: it gives the machine a broker, connections, a clock and a disk.
#pragma once

#include <filesystem>
#include <optional>

#include "job/job.hpp"

namespace fedring::aggregator {

struct Options {
  job::Address broker;
  job::Address listen;
  std::optional<job::Address> advertise;  ///< What committers dial, if a gateway stands in front of `listen`.
  std::filesystem::path out;
};

/// Returns when the job is done or a signal stops the process. Throws InputError and RunError.
void serve(const job::Job& job, const Options& options);

}  // namespace fedring::aggregator
