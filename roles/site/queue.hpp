// Decides which of its jobs a site runs, when it may not run them all at once.
//
// Sites do not hear each other, and offers reach them in different orders. If each kept the first job that it
// heard of, two jobs could each hold one site and wait for ever for the other. So only a job that is training
// keeps its place. All sites rank the other jobs alike, by their states and then the oldest run first.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "roles/protocol/messages.hpp"

namespace fedring::roles::site {

struct QueuedJob {
  std::string name;
  RunId run;               ///< The time at which the run began, by the hub's clock.
  bool is_served = false;  ///< Its aggregator is being heard.
  bool is_over = false;    ///< Its aggregator has said goodbye, and programs may have work left.
  JobOffer::State state = JobOffer::State::waiting;
  bool is_running = false;  ///< At this site.
};

/// The names of the jobs whose trainers are to run.
inline std::set<std::string> jobs_to_run(std::vector<QueuedJob> jobs, std::size_t most) {
  std::erase_if(jobs, [](const QueuedJob& job) { return !job.is_served && !job.is_running; });
  std::ranges::sort(jobs, {}, [](const QueuedJob& job) {
    const bool is_training = job.is_served && job.state == JobOffer::State::training;
    const bool keeps_its_place = job.is_running && (job.is_over || is_training);
    return std::tuple(!keeps_its_place, !job.is_served, job.state, job.run, job.name);
  });
  std::set<std::string> names;
  for (const QueuedJob& job : jobs) {
    if (names.size() < most) names.insert(job.name);
  }
  return names;
}

}  // namespace fedring::roles::site
