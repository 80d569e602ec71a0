#include "orchestrator/watch.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/progress.hpp"

namespace fedring::orchestrator {

void watch(const job::Job& job, const channels::Network& network) {
  using State = roles::Dashboard::State;
  const double began = job::in_seconds(channels::calendar_time());
  channels::Loop loop;
  loop.on_termination([&](const char*) { loop.stop(); });
  std::optional<Progress> progress;
  const auto changed = [&] {
    const roles::Dashboard& dashboard = progress.value().dashboard().value();
    if (dashboard.state != State::done && dashboard.state != State::failed) return;
    const std::string when =
        dashboard.time < began ? fmt::format(" (as of {} ago)", time_text(began - dashboard.time)) : "";
    if (dashboard.time < began && dashboard.rounds != job.rounds) {
      return progress.value().say(fmt::format("that was a run of {}{}; waiting for this one",
                                              counted(dashboard.rounds, "round"), when));
    }
    if (dashboard.state == State::failed) {
      throw RunError(
          fmt::format("job {} failed{}: {}", job.name, when, printable(dashboard.cause.value_or(""))));
    }
    progress.value().say(fmt::format("job {} is done{}", job.name, when));
    loop.stop();
  };
  progress.emplace(loop, job, network, 0, Progress::Handlers{[] {}, changed});
  loop.run();
}

}  // namespace fedring::orchestrator
