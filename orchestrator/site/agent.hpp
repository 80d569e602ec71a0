// `fedring site`: a site's agent. It dials the broker and listens on nothing.
//
// The aggregator of a job that names a program offers that job in its heartbeats. The agent then asks for the
// job's text, checks it against the site's policy, and runs the job's trainers when roles/site/queue.hpp says
// so. While it runs none, it answers each heartbeat with the reason. It stores nothing but its audit log, and
// after a restart the next heartbeats tell it all that it needs.
#pragma once

#include "job/access.hpp"
#include "orchestrator/site/policy.hpp"

namespace fedring::orchestrator {

/// Returns at SIGINT, SIGTERM or SIGHUP, once its trainers have ended. `access` must have a site's kit.
void serve_site(SitePolicy policy, const job::Access& access);

}  // namespace fedring::orchestrator
