#include "orchestrator/watch.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/progress.hpp"

namespace fedring::orchestrator {

void watch(const job::Job& job, const job::Address& broker) {
  using State = roles::Dashboard::State;
  channels::Loop loop;
  loop.on_termination([&](const char*) { loop.stop(); });
  std::optional<Progress> progress;
  const auto changed = [&] {
    const roles::Dashboard& dashboard = progress.value().dashboard().value();
    if (dashboard.state == State::failed) {
      throw RunError(fmt::format("job {} failed: {}", job.name, printable(dashboard.cause.value_or(""))));
    }
    if (dashboard.state != State::done) return;
    progress.value().say(fmt::format("job {} is done", job.name));
    loop.stop();
  };
  progress.emplace(loop, job, broker, 0, Progress::Handlers{[] {}, changed});
  loop.run();
}

}  // namespace fedring::orchestrator
