#include "roles/monitoring/dashboard.hpp"

#include <set>

namespace fedring::roles {
namespace {

constexpr std::size_t most_recent = 20;
constexpr std::size_t most_realms_evaluated = 32;
constexpr std::size_t most_realms_named = 8;
constexpr std::size_t most_metrics_in_lists = 8;

void add_traffic(Dashboard& dashboard, const events::Traffic& traffic) {
  dashboard.bytes_up += traffic.bytes_up;
  dashboard.bytes_down += traffic.bytes_down;
}

template <class Event>
std::string realm_in(const Event& event) {
  if constexpr (requires { event.realm; }) return event.realm;
  return {};
}

void add_warning(Dashboard& dashboard, const events::Event& event, std::string text) {
  auto& warnings = dashboard.warnings;
  if (warnings.size() == most_recent) warnings.erase(warnings.begin());
  warnings.push_back({warnings.empty() ? 1 : warnings.back().number + 1, std::move(text),
                      std::visit([](const auto& each) { return realm_in(each); }, event)});
}

/// Keeps at most `most` metrics, and a count of samples only for the metrics that cover fewer than all
/// samples.
Measurement abridged(const Measurement& whole, std::size_t most) {
  Measurement kept{whole.samples};
  for (const auto& [name, value] : leading(whole.metrics, most))
    kept.set(name, value, whole.samples_of(name));
  return kept;
}

void add_round(Dashboard& dashboard, const events::RoundEnd& end) {
  dashboard.round = end.round;
  dashboard.metrics = end.metrics;
  dashboard.privacy = end.privacy;
  dashboard.metric_samples =
      abridged({end.samples, end.metrics, end.metric_samples}, most_metrics).metric_samples;
  auto& recent = dashboard.recent;
  if (recent.size() == most_recent) recent.erase(recent.begin());
  std::set<std::string> realms;
  std::uint64_t trainers = 0;
  for (const events::CountedCommit& commit : end.commits) {
    realms.insert(commit.realm);
    trainers += commit.trainers.size();
  }
  recent.push_back({end.round, end.seconds, realms.size(), trainers,
                    leading(end.metrics, most_metrics_in_lists), end.note});

  double seconds = 0;
  for (const Dashboard::RecentRound& each : recent) seconds += each.seconds;
  const auto rounds_left =
      static_cast<double>(dashboard.rounds - std::min(end.round.value, dashboard.rounds));
  dashboard.seconds_left = rounds_left * seconds / static_cast<double>(recent.size());
}

events::Eval abridged(const events::Eval& eval) {
  events::Eval kept{abridged(eval, most_metrics), eval.round};
  for (const auto& [realm, part] : eval.realms) {
    if (kept.realms.size() == most_realms_evaluated) break;
    kept.realms[realm] = abridged(part, most_metrics_in_lists);
  }
  kept.best = eval.best;
  kept.compared = eval.compared;
  kept.coverage = eval.coverage;
  if (!kept.coverage) return kept;
  for (auto& [name, coverage] : *kept.coverage) {
    if (coverage.sites > most_realms_named) coverage.realms.reset();
  }
  return kept;
}

}  // namespace

void Dashboard::note(const events::Event& event) {
  if (auto warning = events::warning_in(event)) {
    add_warning(*this, event, *std::move(warning));
    if (std::holds_alternative<events::Restart>(event)) state = State::waiting;
  } else if (const auto* start = std::get_if<events::Start>(&event)) {
    state = State::running;
    add_traffic(*this, *start);
  } else if (const auto* end = std::get_if<events::RoundEnd>(&event)) {
    add_round(*this, *end);
    add_traffic(*this, *end);
  } else if (const auto* evaluated = std::get_if<events::Eval>(&event)) {
    eval = abridged(*evaluated);
  } else if (const auto* done = std::get_if<events::Done>(&event)) {
    state = State::done;
    seconds_left.reset();
    add_traffic(*this, *done);
  } else if (const auto* failed = std::get_if<events::Failed>(&event)) {
    state = State::failed;
    cause = failed->cause;
  }
}

}  // namespace fedring::roles
