#include "orchestrator/viewing/commands.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/viewing/progress.hpp"
#include "orchestrator/viewing/text.hpp"
#include "orchestrator/viewing/viewer.hpp"
#include "orchestrator/viewing/website.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::orchestrator {
namespace {

using State = Picture::State;

constexpr channels::Duration condition_poll_period = std::chrono::milliseconds(20);
constexpr channels::Duration request_period = std::chrono::milliseconds(500);

void run_until(channels::Loop& loop, const std::function<bool()>& condition) {
  channels::Timer timer(loop);
  timer.every(condition_poll_period, [&] {
    if (condition()) loop.stop();
  });
  loop.run();
}

int status_of(const Picture& picture) {
  if (picture.is_live() || picture.state == State::done) return status_done;
  if (picture.state == State::failed) return status_failed;
  return picture.state == State::dead ? status_dead : status_unknown;
}

std::string summary_line(const Picture& picture) {
  std::string state = fmt::format("job {}: {}", picture.job, picture.state_name());
  if (!picture.dashboard) return state;
  return fmt::format("{} after round {} of {}", state, picture.dashboard->round.value,
                     picture.dashboard->rounds);
}

}  // namespace

void watch(const job::Job& job, const channels::Network& network) {
  const double began = job::in_seconds(channels::calendar_time());
  channels::Loop loop;
  loop.on_termination([&](const char*) { loop.stop(); });
  std::optional<Progress> progress;
  const Viewer viewer(loop, job, network, {.changed = [&] { progress.value().update(); }});
  const Picture& picture = viewer.picture();
  progress.emplace(loop, picture);
  double passed_over = 0;
  run_until(loop, [&] {
    if (!picture.is_over() || !viewer.is_sure() || picture.dashboard.value().time == passed_over)
      return false;
    const roles::Dashboard& dashboard = picture.dashboard.value();
    const std::string when =
        dashboard.time < began ? fmt::format(" (as of {} ago)", time_text(began - dashboard.time)) : "";
    if (dashboard.time < began && dashboard.rounds != job.rounds) {
      passed_over = dashboard.time;
      progress.value().say(fmt::format("that was a run of {}{}; waiting for this one",
                                       counted(dashboard.rounds, "round"), when));
      return false;
    }
    if (picture.state == State::failed)
      throw RunError(fmt::format("job {} failed{}: {}", job.name, when, picture.headline()));
    progress.value().say(
        fmt::format("job {} {}{}", job.name, dashboard.stopping ? "was stopped" : "is done", when));
    return true;
  });
}

void serve_dashboard(const job::Job& job, const channels::Network& network, const job::Binding& binding) {
  channels::Loop loop;
  loop.on_termination([&](const char*) { loop.stop(); });
  const Viewer viewer(loop, job, network, {});
  const Website website(loop, binding, viewer.picture());
  fmt::print("the dashboard is at {}\n", website.url());
  std::ignore = std::fflush(stdout);
  loop.run();
}

int print_status(const job::Job& job, const channels::Network& network, bool as_json) {
  channels::Loop loop;
  const Viewer viewer(loop, job, network, {});
  run_until(loop, [&] { return viewer.is_sure(); });
  const Picture& picture = viewer.picture();
  std::vector lines{as_json ? picture.to_json() : summary_line(picture)};
  if (!as_json) {
    if (picture.dashboard && !picture.dashboard->recent.empty())
      lines.push_back(round_line(*picture.dashboard));
    std::ranges::move(overview(picture), std::back_inserter(lines));
  }
  for (const std::string& line : lines) fmt::print("{}\n", line);
  return status_of(picture);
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
  const Picture& picture = viewer.picture();
  run_until(loop, [&] { return viewer.is_sure(); });
  if (picture.is_live()) {
    if (!viewer.broker().may_publish(topic))
      throw InputError(fmt::format("the broker does not let this user publish on {}", topic));
    const auto ask = [&] { viewer.broker().publish({topic, roles::encode(roles::StopRequest{})}); };
    ask();
    channels::Timer asking(loop);
    asking.every(request_period, ask);
    Progress progress(loop, picture);
    progress.say(fmt::format("asking job {} to stop after this round", job.name));
    channels::Duration alive_at = channels::steady_time();
    run_until(loop, [&] {
      if (picture.is_live()) alive_at = channels::steady_time();
      return picture.is_over() || channels::steady_time() - alive_at > job.failure_timeout;
    });
  }
  fmt::print(status_of(picture) == status_done ? stdout : stderr, "{}: {}\n", summary_line(picture),
             picture.headline());
  return status_of(picture);
}

}  // namespace fedring::orchestrator
