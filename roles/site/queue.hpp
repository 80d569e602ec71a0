// Decides which of its jobs a site runs, when it may not run them all at once.
//
// Sites do not hear each other, and offers reach them in different orders. If each kept the first job that it
// heard of, two jobs could each hold one site and wait for ever for the other. So all sites rank the jobs
// that are still gathering alike, the oldest run first, and such a job gives way to one of a higher rank.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "roles/protocol/basics.hpp"

namespace fedring::roles::site {

struct QueuedJob {
  std::string name;
  RunId run;               ///< The time at which the run began, by the hub's clock.
  bool is_served = false;  ///< Its aggregator is being heard.
  bool is_over = false;    ///< Its aggregator has said goodbye, and programs may have work left.
  bool has_started = false;
  bool is_running = false;  ///< At this site.
};

/// The names of the jobs whose trainers are to run.
inline std::set<std::string> jobs_to_run(std::vector<QueuedJob> jobs, std::size_t most) {
  std::erase_if(jobs, [](const QueuedJob& job) { return !job.is_served && !job.is_running; });
  std::ranges::sort(jobs, {}, [](const QueuedJob& job) {
    const bool keeps_its_place = job.is_running && (job.is_over || (job.is_served && job.has_started));
    return std::tuple(!keeps_its_place, !job.is_served, !job.has_started, job.run, job.name);
  });
  std::set<std::string> names;
  for (const QueuedJob& job : jobs) {
    if (names.size() < most) names.insert(job.name);
  }
  return names;
}

}  // namespace fedring::roles::site
