#include "orchestrator/viewing/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>
#include <cmath>

#include "diagnostics/wording.hpp"

namespace fedring::orchestrator {
namespace {

using roles::Dashboard;

constexpr std::size_t bar_width = 20;
constexpr std::size_t most_realm_rows = 8;
constexpr std::string_view phase_marks = "v#o^.";

std::string metric_text(const std::string& name, double value) {
  const bool fraction = name == "accuracy" && value >= 0 && value <= 1;
  return fraction ? fmt::format("accuracy {:.1f}%", 100 * value)
                  : fmt::format("{} {:#.4g}", printable(name), value);
}

/// Says how many samples the metric covers, if `partial` lists it.
std::string metric_text(const std::string& name, double value, const roles::MetricSamples& partial) {
  if (!partial || !partial->contains(name)) return metric_text(name, value);
  return fmt::format("{} (on {})", metric_text(name, value), counted(partial->at(name), "sample"));
}

/// The metric that decides the best model, or else the accuracy, or else the first.
std::string test_text(const roles::events::Eval& eval) {
  std::string name = eval.best ? eval.best->metric : "accuracy";
  if (!eval.metrics.contains(name)) name = eval.metrics.begin()->first;
  const roles::events::Coverage* coverage = eval.coverage_of(name);
  return fmt::format("test {} (round {}{})", metric_text(name, eval.metrics.at(name), eval.metric_samples),
                     eval.round.value, coverage != nullptr ? ", " + coverage->text() : "");
}

std::string names_of(const std::vector<job::TrainerId>& ids) {
  std::vector<std::string> names(ids.size());
  std::ranges::transform(ids, names.begin(), &job::TrainerId::text);
  return listing(names, 6);
}

double whole_of(const roles::Phases& phases) { return phases.busy() + phases.wait; }

std::string phase_bar(const roles::Phases& phases) {
  const double whole = whole_of(phases);
  std::string bar;
  double so_far = 0;
  for (std::size_t i = 0; whole > 0 && i < all_phases.size(); ++i) {
    so_far += phases.*all_phases.at(i).seconds;
    const double end = std::round(so_far / whole * bar_width);
    if (end > 0 && end <= bar_width) bar.resize(static_cast<std::size_t>(end), phase_marks.at(i));
  }
  return bar;
}

std::string realm_line(const JobStatus& job_status, const std::string& name, const Dashboard::Realm& realm,
                       const std::string& bar) {
  std::string line = fmt::format(" {:<{}}  {}: {}", bar, bar_width, printable(name),
                                 counted(realm.trainers.size(), "trainer"));
  if (realm.committers.size() == 1) line += fmt::format(", {} commits", realm.committers.front().text());
  if (!realm.pending.empty()) line += ", pending: " + names_of(realm.pending);
  if (const auto loss = job_status.history.training.find("loss"); loss != job_status.history.training.end()) {
    const auto curve = loss->second.realms.find(name);
    if (curve != loss->second.realms.end() && !curve->second.values.empty())
      line += ", " + metric_text("loss", curve->second.values.back());
  }
  return line;
}

// The realm comes last, so that a long name neither shifts the columns nor pushes them off the terminal.
std::string shares_line(const std::string& realm, const roles::Phases& total) {
  const double percent = 100 / whole_of(total);
  return fmt::format(" {:7.1f}% {:20.1f}% {:6.1f}% {:6.1f}% {:11.1f}%  {}", percent * total.train,
                     percent * total.download, percent * total.allreduce, percent * total.upload,
                     percent * total.wait, printable(realm));
}

/// Each realm's shares of the whole run. If not all realms fit, those that trained least are shown.
void add_shares(std::vector<std::string>& lines, const std::map<std::string, roles::Phases>& totals) {
  std::vector<std::pair<std::string, roles::Phases>> realms(totals.begin(), totals.end());
  std::erase_if(realms, [](const auto& entry) { return whole_of(entry.second) <= 0; });
  if (realms.empty()) return;
  lines.emplace_back(" training  waiting for download    ring  upload  other sites  over the run");
  const auto training = [](const auto& entry) { return entry.second.train / whole_of(entry.second); };
  if (realms.size() > most_realm_rows) std::ranges::sort(realms, {}, training);
  for (const auto& [realm, total] : std::span(realms).first(std::min(realms.size(), most_realm_rows)))
    lines.push_back(shares_line(realm, total));
  if (realms.size() > most_realm_rows)
    lines.push_back(fmt::format(" and {} more", realms.size() - most_realm_rows));
}

}  // namespace

std::string final_line(const roles::events::Eval& eval) {
  std::string line = fmt::format("final model on {}:", counted(eval.samples, "test sample"));
  for (const auto& [name, value] : eval.metrics) {
    line += "  " + metric_text(name, value, eval.metric_samples);
    if (const auto* coverage = eval.coverage_of(name))
      line += fmt::format(" ({})", coverage->text_with_names());
  }
  return line;
}

std::string site_line(const std::string& realm, const std::optional<roles::SiteStatus>& agent) {
  if (!agent) return fmt::format("site {}: its agent is not heard", realm);
  std::string line = agent->running.empty() ? "waiting for work" : "running " + listing(agent->running);
  if (!agent->queued.empty()) line += ", and then " + listing(agent->queued);
  return printable(fmt::format("site {}: {}; it allows {}, {} at a time", realm, line,
                               listing(agent->programs), counted(agent->max_jobs, "job")));
}

std::string round_line(const Dashboard& dashboard) {
  assert(!dashboard.recent.empty());
  const Dashboard::RecentRound& round = dashboard.recent.back();
  std::string line =
      fmt::format("round {:>{}}/{}  {}, {}", dashboard.round.value, std::to_string(dashboard.rounds).size(),
                  dashboard.rounds, counted(round.realms, "realm"), counted(round.trainers, "trainer"));
  for (const auto& [name, value] : dashboard.metrics)
    line += "  " + metric_text(name, value, dashboard.metric_samples);
  if (dashboard.privacy) line += fmt::format("  epsilon {:.3g}", dashboard.privacy->epsilon);
  if (round.note) line += "  " + printable(*round.note);
  if (dashboard.eval && !dashboard.eval->metrics.empty()) line += "  " + test_text(*dashboard.eval);
  line += fmt::format("  {} up, {} down", byte_size(dashboard.bytes_up), byte_size(dashboard.bytes_down));
  if (dashboard.seconds_left && dashboard.round.value < dashboard.rounds && !dashboard.stopping)
    line += fmt::format("  {} left", time_text(*dashboard.seconds_left));
  return line;
}

std::vector<std::string> overview(const JobStatus& job_status) {
  if (!job_status.dashboard) return {job_status.headline()};
  const Dashboard& dashboard = *job_status.dashboard;
  const double share = static_cast<double>(dashboard.round.value) /
                       static_cast<double>(std::max<std::uint64_t>(dashboard.rounds, 1));
  const std::string filled(static_cast<std::size_t>(std::min(share, 1.0) * bar_width), '=');
  std::vector lines{fmt::format("[{:<{}}] {}", filled, bar_width, job_status.headline())};

  // The realms that have a bar are the slowest, so they come first if not all fit.
  const auto phases = job_status.usual_phases();
  std::vector<std::string> names;
  names.reserve(dashboard.realms.size());
  for (const auto& [name, realm] : dashboard.realms) names.push_back(name);
  const auto busy = [&](const std::string& name) {
    return phases.contains(name) ? phases.at(name).busy() : 0;
  };
  if (names.size() > most_realm_rows) std::ranges::sort(names, std::greater(), busy);
  for (const std::string& name : std::span(names).first(std::min(names.size(), most_realm_rows))) {
    lines.push_back(realm_line(job_status, name, dashboard.realms.at(name),
                               phases.contains(name) ? phase_bar(phases.at(name)) : ""));
  }
  if (names.size() > most_realm_rows)
    lines.push_back(fmt::format("{:{}}and {} more", "", bar_width + 3, names.size() - most_realm_rows));
  for (const auto& [name, usual] : phases) {
    if (std::ranges::count(dashboard.middles, name) > 0 && !dashboard.realms.contains(name) &&
        lines.size() <= 2 * most_realm_rows)
      lines.push_back(
          fmt::format(" {:<{}}  {}: a middle aggregator", phase_bar(usual), bar_width, printable(name)));
  }

  if (!phases.empty()) lines.emplace_back(" v download  # train  o allreduce  ^ upload  . wait");
  if (const auto& totals = job_status.history.phase_totals) add_shares(lines, *totals);
  if (const auto straggler = job_status.straggler()) lines.push_back(" " + *straggler);
  if (const roles::History& history = job_status.history; history.bytes_flat > 0) {
    lines.push_back(fmt::format(" {} moved; flat federated learning would have moved {}",
                                byte_size(history.bytes), byte_size(history.bytes_flat)));
  }
  return lines;
}

}  // namespace fedring::orchestrator
