#include "roles/monitoring/history.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdlib>

#include "diagnostics/wording.hpp"

namespace fedring::roles {
namespace {

constexpr std::size_t longest_incident_text = 300;

/// Rounds to five digits, which is all that a chart can show and makes the text a third as long.
double rounded(double value) {
  const double limited = std::clamp(value, -1e308, 1e308);
  return std::strtod(fmt::format("{:.4e}", limited).c_str(), nullptr);
}

template <class Item>
void keep_last(std::vector<Item>& items, Item item, std::size_t most) {
  if (items.size() == most) items.erase(items.begin());
  items.push_back(std::move(item));
}

/// The entry for `name`, or null if `most` other names have come first.
template <class Value>
Value* place_for(std::map<std::string, Value>& places, const std::string& name, std::size_t most) {
  return places.size() < most || places.contains(name) ? &places[name] : nullptr;
}

void add_metrics(std::map<std::string, History::Metric>& curves, const events::Eval& measured,
                 const History::Limits& limits) {
  for (const std::string& name : leading_names(measured.metrics, most_metrics)) {
    History::Metric* metric = place_for(curves, name, limits.metrics);
    if (metric == nullptr) continue;
    if (const events::Coverage* coverage = measured.coverage_of(name)) metric->pooled = coverage->pooled;
    metric->overall.add(measured.round, measured.metrics.at(name), limits.points);
    for (const auto& [realm, part] : measured.realms) {
      const auto value = part.metrics.find(name);
      if (value == part.metrics.end()) continue;
      if (Curve* curve = place_for(metric->realms, realm, limits.realms))
        curve->add(measured.round, value->second, limits.points);
    }
  }
}

events::Eval training_in(const events::RoundEnd& end) {
  std::map<std::string, std::vector<Measurement>> parts;
  for (const events::CountedCommit& commit : end.commits)
    parts[commit.realm].push_back({commit.samples, commit.metrics.value_or(Metrics{})});
  events::Eval measured{{end.samples, end.metrics}, end.round};
  for (const auto& [realm, commits] : parts) measured.realms[realm] = combine(commits);
  return measured;
}

History::TimedRound timing_of(const events::RoundEnd& end, const std::set<std::string>& rejected,
                              std::size_t most) {
  std::multimap<double, const events::CountedCommit*, std::greater<>> slowest_first;
  std::set<std::string> present;
  for (const events::CountedCommit& commit : end.commits) {
    present.insert(commit.realm);
    for (const TrainerId& trainer : commit.trainers) present.insert(trainer.realm);
    if (commit.phases) slowest_first.emplace(commit.phases->busy(), &commit);
  }
  History::TimedRound timed{end.round, end.seconds};
  for (const auto& [busy, commit] : slowest_first) {
    if (timed.realms.size() < most) timed.realms.emplace(commit->realm, commit->phases.value_or(Phases{}));
  }
  std::ranges::set_difference(rejected, present, std::back_inserter(timed.absent));
  timed.absent.resize(std::min(timed.absent.size(), most));
  return timed;
}

void add_to_totals(History& history, const std::string& realm, const Phases& phases) {
  if (!history.phase_totals) history.phase_totals.emplace();
  Phases* total = place_for(*history.phase_totals, realm, history.limits.totalled_realms);
  if (total == nullptr) return;
  // A commit's phases are whole microseconds, so rounding the sum loses nothing and keeps its text short.
  for (const auto phase :
       {&Phases::download, &Phases::train, &Phases::allreduce, &Phases::upload, &Phases::wait})
    total->*phase = std::round((total->*phase + phases.*phase) * 1e6) / 1e6;
}

/// Whom an incident is about, and its text.
using Account = std::optional<std::pair<std::string, std::string>>;

Account account_of(const events::Join& join) { return {{join.trainer.text(), "is ready to be admitted"}}; }
Account account_of(const events::Leave& leave) { return {{leave.trainer.text(), leave.cause}}; }
Account account_of(const events::Rejected& rejected) { return {{rejected.trainer.text(), rejected.cause}}; }
Account account_of(const events::Warning& warning) { return {{warning.trainer.text(), warning.cause}}; }
Account account_of(const events::Restart& restart) { return {{restart.shard, restart.cause}}; }
Account account_of(const events::Failed& failed) { return {{"", failed.cause}}; }
Account account_of(const events::Start& start) {
  return {{"", start.resumed ? "the job resumes from its checkpoint" : "the job begins"}};
}
Account account_of(const events::Stopping& stopping) {
  return {
      {"", "this round is the job's last, as " + text_of(stopping.by.value_or(events::StoppedBy::request))}};
}
Account account_of(const events::Sum& sum) {
  return {
      {"", fmt::format("{} have added up {}", counted(sum.trainers.size(), "trainer"), listing(sum.names))}};
}
Account account_of(const events::Done& /*done*/) { return {{"", "the job has ended"}}; }
Account account_of(const events::ViewChange& view) {
  if (!view.committer) return {{view.realm, "its ring is empty"}};
  return {
      {view.realm, fmt::format("{} commits for a ring of {}", view.committer->text(), view.members.size())}};
}
Account account_of(const auto& /*no incident*/) { return std::nullopt; }

// When room runs out, routine incidents go first, so that a thousand joins do not push out the one failure.
void add_incident(History& history, History::Incident incident) {
  auto& incidents = history.incidents;
  const auto is_routine = [](const History::Incident& each) {
    return each.event == "join" || each.event == "view";
  };
  if (incidents.size() == history.limits.incidents) {
    const auto older = std::span(incidents).first(incidents.size() / 2);
    if (const auto routine = std::ranges::find_if(older, is_routine); routine != older.end())
      incidents.erase(incidents.begin() + (routine - older.begin()));
  }
  incident.text.resize(clipped(incident.text, longest_incident_text).size());
  keep_last(incidents, std::move(incident), history.limits.incidents);
}

}  // namespace

void Curve::add(Round round, double value, std::size_t most) {
  assert(most > 0 && most % 2 == 0);
  if (in_last == stride && rounds.size() == most) {
    for (std::size_t i = 0; i < most / 2; ++i) {
      rounds[i] = rounds[2 * i + 1];
      values[i] = rounded(values[2 * i] / 2 + values[2 * i + 1] / 2);
    }
    rounds.resize(most / 2);
    values.resize(most / 2);
    in_last = stride *= 2;
  }
  if (rounds.empty() || in_last == stride) {
    rounds.emplace_back();
    values.emplace_back();
    in_last = 0;
  }
  const double share = 1 / static_cast<double>(++in_last);
  last = last * (1 - share) + value * share;
  rounds.back() = round;
  values.back() = rounded(last);
}

void History::note(const events::Logged& logged) {
  const events::Event& event = logged.event;
  ++counts[events::name_of(event)];
  if (const auto* rejection = std::get_if<events::Rejected>(&event))
    rejected[rejection->round].insert(rejection->realm);
  if (const auto* end = std::get_if<events::RoundEnd>(&event)) {
    add_metrics(training, training_in(*end), limits);
    for (const events::CountedCommit& commit : end->commits) {
      if (std::ranges::any_of(commit.trainers, [&](const TrainerId& id) { return id.realm != commit.realm; }))
        merged.insert(commit.realm);
      if (commit.phases) add_to_totals(*this, commit.realm, *commit.phases);
    }
    keep_last(timeline, timing_of(*end, rejected[end->round], limits.realms), limits.timed_rounds);
    rejected.erase(rejected.begin(), rejected.upper_bound(end->round));
    if (end->bytes_flat) bytes += end->bytes_up + end->bytes_down;
    bytes_flat += end->bytes_flat.value_or(0);
  } else if (const auto* eval = std::get_if<events::Eval>(&event)) {
    add_metrics(evaluation, *eval, limits);
  } else if (const Account account = std::visit([](const auto& each) { return account_of(each); }, event)) {
    const Round round = std::visit([](const auto& each) { return each.round; }, event);
    add_incident(*this, {logged.time, round, events::name_of(event), account->first, account->second});
  }
}

}  // namespace fedring::roles
