#include "bench/programs/chaos.hpp"

#include <fmt/core.h>

#include <csignal>

#include "bench/programs/connections.hpp"

namespace fedring::bench {

using std::chrono::milliseconds;

void Chaos::inject_fault() {
  pause(milliseconds(random_() % options_.longest_pause.count()));
  const std::vector<std::string> ids = drill_.ids();
  const std::string& id = ids[random_() % ids.size()];
  if (options_.silences && random_() % 4 == 0) {
    silences_ += silence_a_connection(random_) ? 1 : 0;
  } else if (!is_pending(id)) {
    strike(id, random_() % 5 == 0 || options_.never_killed.contains(id));
  }
  // Every so often the job has to show that it is still going.
  if (faults() % 6 == 0) drill_.await_rounds(1, [this] { revive_due(); });
}

void Chaos::strike(const std::string& id, bool freezes) {
  drill_.process(id).signal(freezes ? SIGSTOP : SIGKILL);
  pending_.push_back(
      {id, freezes, channels::steady_time() + milliseconds(random_() % (freezes ? 1200 : 400))});
  ++(freezes ? freezes_ : kills_);
  if (!freezes && id.find("aggregator") != std::string::npos) ++aggregator_kills_;
  if (!freezes && id == "broker") ++broker_kills_;
}

bool Chaos::is_pending(const std::string& id) const {
  return std::ranges::count(pending_, id, &Pending::id) > 0;
}

// A rank rightly ends when its process group is dropped.
void Chaos::revive_due() {
  std::erase_if(pending_, [this](const Pending& each) {
    if (channels::steady_time() < each.due) return false;
    each.frozen ? drill_.process(each.id).signal(SIGCONT) : drill_.start(each.id);
    return true;
  });
  for (const std::string& id : drill_.ids()) {
    if (is_pending(id)) continue;
    drill_.has_lost_its_group(id) ? drill_.start(id) : drill_.require_running(id);
  }
}

void Chaos::pause(channels::Duration time) {
  const auto end = channels::steady_time() + time;
  Drill::await("a pause", [&] {
    revive_due();
    return channels::steady_time() >= end;
  });
}

std::string Chaos::finish() {
  while (!pending_.empty()) pause(milliseconds(10));
  if (options_.silences) end_all_silences();
  drill_.await_full_round([this] { revive_due(); });
  const Drill::Audit audit = drill_.stop_and_audit();
  return fmt::format(
      "{} kills ({} of aggregators, {} of the broker), {} freezes and {} silences in {} rounds: "
      "the model is within {:.1e} of the log's, and {} saved states are right",
      kills_, aggregator_kills_, broker_kills_, freezes_, silences_, audit.rounds, audit.relative_error,
      audit.states);
}

}  // namespace fedring::bench
