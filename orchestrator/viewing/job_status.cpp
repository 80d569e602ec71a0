#include "orchestrator/viewing/job_status.hpp"

#include <fmt/core.h>

#include <ranges>

#include "diagnostics/wording.hpp"
#include "roles/protocol/json_codec.hpp"

namespace fedring::orchestrator {
namespace {

constexpr std::size_t rounds_that_count = 10;
/// A realm is named when it takes this much longer than the median of the others.
constexpr double straggling = 1.25;

std::string precise_time_text(double seconds) {
  if (seconds < 1) return fmt::format("{:.{}f} ms", 1000 * seconds, seconds < 0.01 ? 1 : 0);
  return seconds < 10 ? fmt::format("{:.1f} s", seconds) : time_text(seconds);
}

}  // namespace

std::string time_text(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string JobStatus::state_name() const {
  constexpr std::array names{"unreachable", "absent",  "unconfirmed", "dead",  "unfinished",
                             "waiting",     "running", "done",        "failed"};
  return names.at(static_cast<std::size_t>(state));
}

std::string JobStatus::headline() const {
  if (state == State::unreachable) return "cannot reach the broker";
  if (!dashboard) return "waiting for the aggregator";
  const std::string awaited =
      dashboard->waiting_for.empty() ? "" : "waiting for " + printable(listing(dashboard->waiting_for, 6));
  switch (state) {
    case State::unconfirmed:
      return "waiting to hear from the aggregator";
    case State::dead:
      return "the aggregator is gone; start it again with the same --out to resume";
    case State::unfinished:
      return "the log ends before the job does";
    case State::failed:
      return printable(dashboard->cause.value_or(""));
    case State::done:
      if (dashboard->rounds == 0) return "it has evaluated its model";
      if (dashboard->round.value >= dashboard->rounds) return "it has run all its rounds";
      return text_of(dashboard->stopped_by.value_or(roles::events::StoppedBy::request));
    default:
      return dashboard->stopping ? "stopping after this round" + (awaited.empty() ? "" : "; " + awaited)
                                 : awaited;
  }
}

std::map<std::string, roles::Phases> JobStatus::usual_phases() const {
  std::map<std::string, roles::Phases> means;
  std::map<std::string, double> rounds;
  for (const auto& each : history.timeline | std::views::reverse | std::views::take(rounds_that_count)) {
    for (const auto& [realm, phases] : each.realms) {
      const double count = ++rounds[realm];
      roles::Phases& mean = means[realm];
      for (const auto& [name, seconds] : all_phases)
        mean.*seconds += (phases.*seconds - mean.*seconds) / count;
    }
  }
  return means;
}

std::optional<std::string> JobStatus::straggler() const {
  const auto rounds = std::span(history.timeline).last(std::min(history.timeline.size(), rounds_that_count));
  std::map<std::string, std::size_t> missed;
  for (const roles::History::TimedRound& each : rounds) {
    for (const std::string& realm : each.absent) ++missed[realm];
  }
  const auto most = std::ranges::max_element(missed, {}, [](const auto& entry) { return entry.second; });
  if (most != missed.end() && 2 * most->second > rounds.size())
    return fmt::format("{} has missed {} of the last {}", printable(most->first), most->second,
                       counted(rounds.size(), "round"));

  const auto means = usual_phases();
  std::vector<std::pair<std::string, roles::Phases>> realms(means.begin(), means.end());
  if (realms.size() < 2) return std::nullopt;
  std::ranges::sort(realms, std::greater(), [](const auto& entry) { return entry.second.busy(); });
  const auto& [name, slowest] = realms.front();
  const roles::Phases& usual = realms[realms.size() / 2].second;
  if (slowest.busy() <= straggling * usual.busy()) return std::nullopt;
  const auto excess = [&, own = slowest](const NamedPhase& phase) {
    return own.*phase.seconds - usual.*phase.seconds;
  };
  const NamedPhase worst = std::ranges::max(std::span(all_phases).first(all_phases.size() - 1), {}, excess);
  return fmt::format("{} holds the others up by {} a round, mostly in {}", printable(name),
                     precise_time_text(slowest.busy() - usual.busy()), worst.name);
}

std::string JobStatus::to_json() const {
  namespace codec = roles::codec;
  codec::Json json = dashboard ? codec::parse(roles::encode(*dashboard)) : codec::Json{{"version", 1}};
  json.update({{"job", job}, {"state", state_name()}, {"headline", headline()}});
  if (const auto text = straggler()) json["straggler"] = *text;
  for (const auto& [realm, agent] : sites)
    json["sites"][realm] = agent ? codec::write(*agent) : codec::Json();
  return codec::dump(json);
}

}  // namespace fedring::orchestrator
