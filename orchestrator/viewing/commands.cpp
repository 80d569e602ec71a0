#include "orchestrator/viewing/commands.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/viewing/dashboard_server.hpp"
#include "orchestrator/viewing/progress.hpp"
#include "orchestrator/viewing/text.hpp"
#include "orchestrator/viewing/viewer.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::orchestrator {
namespace {

using State = JobStatus::State;

constexpr channels::Duration condition_poll_period = std::chrono::milliseconds(20);
constexpr channels::Duration request_period = std::chrono::milliseconds(500);

void run_until(channels::Loop& loop, const std::function<bool()>& condition) {
  channels::Timer timer(loop);
  timer.every(condition_poll_period, [&] {
    if (condition()) loop.stop();
  });
  loop.run();
}

int status_of(const JobStatus& job_status) {
  if (job_status.is_live() || job_status.state == State::done) return status_done;
  if (job_status.state == State::failed) return status_failed;
  return job_status.state == State::dead ? status_dead : status_unknown;
}

std::string summary_line(const JobStatus& job_status) {
  std::string state = fmt::format("job {}: {}", job_status.job, job_status.state_name());
  if (!job_status.dashboard) return state;
  return fmt::format("{} after round {} of {}", state, job_status.dashboard->round.value,
                     job_status.dashboard->rounds);
}

}  // namespace

void watch(const job::Job& job, const channels::Network& network) {
  const double began = job::in_seconds(channels::calendar_time());
  channels::Loop loop;
  loop.on_termination([&](const char*) { loop.stop(); });
  std::optional<Progress> progress;
  const Viewer viewer(loop, job, network, {.changed = [&] { progress.value().update(); }});
  const JobStatus& job_status = viewer.job_status();
  progress.emplace(loop, job_status);
  double ignored_snapshot_time = 0;
  run_until(loop, [&] {
    if (!job_status.is_over() || !viewer.is_sure() ||
        job_status.dashboard.value().time == ignored_snapshot_time)
      return false;
    const roles::Dashboard& dashboard = job_status.dashboard.value();
    const std::string when =
        dashboard.time < began ? fmt::format(" (as of {} ago)", time_text(began - dashboard.time)) : "";
    if (dashboard.time < began && dashboard.rounds != job.rounds) {
      ignored_snapshot_time = dashboard.time;
      progress.value().say(fmt::format("that was a run of {}{}; waiting for this one",
                                       counted(dashboard.rounds, "round"), when));
      return false;
    }
    if (job_status.state == State::failed)
      throw RunError(fmt::format("job {} failed{}: {}", job.name, when, job_status.headline()));
    progress.value().say(fmt::format(
        "job {} {}{}", job.name,
        dashboard.stopped_by == roles::events::StoppedBy::request ? "was stopped" : "is done", when));
    return true;
  });
}

void serve_dashboard(const job::Job& job, const channels::Network& network, const job::Binding& binding) {
  channels::Loop loop;
  loop.on_termination([&](const char*) { loop.stop(); });
  const Viewer viewer(loop, job, network, {});
  const DashboardServer server(loop, binding, viewer.job_status());
  fmt::print("the dashboard is at {}\n", server.url());
  std::ignore = std::fflush(stdout);
  loop.run();
}

int print_status(const job::Job& job, const channels::Network& network, bool as_json) {
  channels::Loop loop;
  const Viewer viewer(loop, job, network, {});
  run_until(loop, [&] { return viewer.is_sure() && viewer.knows_the_sites(); });
  const JobStatus& job_status = viewer.job_status();
  std::vector lines{as_json ? job_status.to_json() : summary_line(job_status)};
  if (!as_json) {
    if (job_status.dashboard && !job_status.dashboard->recent.empty())
      lines.push_back(round_line(*job_status.dashboard));
    std::ranges::move(overview(job_status), std::back_inserter(lines));
    for (const auto& [realm, agent] : job_status.sites) lines.push_back(site_line(realm, agent));
  }
  for (const std::string& line : lines) fmt::print("{}\n", line);
  return status_of(job_status);
}

// The request is repeated until the end, so it outlasts a restart of the broker or a shard.
int stop(const job::Job& job, const channels::Network& network) {
  const std::string topic = roles::Topics(job.name).stop();
  if (network.holder() && network.holder()->kind != job::Principal::Kind::job_operator) {
    throw InputError(
        fmt::format("this kit is for {}, and only the operator may stop a job; use the kit in operator/",
                    network.holder()->text()));
  }
  channels::Loop loop;
  Viewer viewer(loop, job, network, {});
  const JobStatus& job_status = viewer.job_status();
  run_until(loop, [&] { return viewer.is_sure(); });
  if (job_status.is_live()) {
    if (!viewer.broker().may_publish(topic))
      throw InputError(fmt::format("the broker does not let this user publish on {}", topic));
    const auto ask = [&] { viewer.broker().publish({topic, roles::encode(roles::StopRequest{})}); };
    ask();
    channels::Timer asking(loop);
    asking.every(request_period, ask);
    Progress progress(loop, job_status);
    progress.say(fmt::format("asking job {} to stop after this round", job.name));
    channels::Duration alive_at = channels::steady_time();
    run_until(loop, [&] {
      if (job_status.is_live()) alive_at = channels::steady_time();
      return job_status.is_over() || channels::steady_time() - alive_at > job.failure_timeout;
    });
  }
  fmt::print(status_of(job_status) == status_done ? stdout : stderr, "{}: {}\n", summary_line(job_status),
             job_status.headline());
  return status_of(job_status);
}

}  // namespace fedring::orchestrator
