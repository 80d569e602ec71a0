// `fedring doctor`: tries at a site all that a trainer there will need, without joining the job.
#pragma once

#include "job/plan.hpp"

namespace fedring::orchestrator {

/// The options that the trainer will be given.
struct DoctorOptions {
  std::string realm;
  std::string index;
  std::string listen;
  std::string advertise;
};

/// Prints its findings, and returns the exit status. `deployment.access` names the site's own kit.
int doctor(const job::Job& job, const job::Deployment& deployment, const DoctorOptions& doctor_options);

}  // namespace fedring::orchestrator
