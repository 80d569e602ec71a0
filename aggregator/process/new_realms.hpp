// Lets a site be added to a running job: when a trainer comes from a realm that the job lacks, the job's file
// is read again. Only the loop's thread looks at the job's realms, so only that thread may call this class.
#pragma once

#include "job/job.hpp"

namespace fedring::aggregator {

class NewRealms {
 public:
  explicit NewRealms(job::Job& job) : job_(&job) {}

  void operator()(const std::string& realm);

 private:
  void take_from(const job::Job& edited);

  job::Job* job_;
  std::filesystem::file_time_type read_as_of_ = std::filesystem::file_time_type::min();
};

}  // namespace fedring::aggregator
