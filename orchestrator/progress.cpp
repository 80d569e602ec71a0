#include "orchestrator/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "diagnostics/wording.hpp"
#include "roles/topics.hpp"
#include "roles/wire.hpp"

namespace fedring::orchestrator {
namespace {

using roles::Dashboard;

constexpr channels::Duration refresh_period = std::chrono::milliseconds(250);
constexpr channels::Duration reminder_delay = std::chrono::seconds(5);
constexpr channels::Duration silence = std::chrono::seconds(12);  // The aggregator republishes every five.
constexpr std::size_t bar_width = 30;
constexpr std::size_t most_realm_rows = 8;

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

std::string metric_text(const std::string& name, double value) {
  const bool fraction = name == "accuracy" && value >= 0 && value <= 1;
  return fraction ? fmt::format("accuracy {:.1f}%", 100 * value)
                  : fmt::format("{} {:#.4g}", printable(name), value);
}

std::string names_of(const std::vector<job::TrainerId>& ids) {
  std::vector<std::string> names(ids.size());
  std::ranges::transform(ids, names.begin(), &job::TrainerId::text);
  return listing(names, 6);
}

std::string final_line(const roles::events::Eval& eval) {
  std::string line = fmt::format("final model on {}:", counted(eval.samples, "test sample"));
  for (const auto& [name, value] : eval.metrics) line += "  " + metric_text(name, value);
  return line;
}

std::string round_line(const Dashboard& dashboard) {
  const Dashboard::RecentRound& round = dashboard.recent.back();
  std::string line =
      fmt::format("round {:>{}}/{}  {}, {}", dashboard.round.value, std::to_string(dashboard.rounds).size(),
                  dashboard.rounds, counted(round.realms, "realm"), counted(round.trainers, "trainer"));
  for (const auto& [name, value] : dashboard.metrics) line += "  " + metric_text(name, value);
  if (round.note) line += "  " + printable(*round.note);
  if (const auto& eval = dashboard.eval; eval && !eval->metrics.empty()) {
    const auto& [name, value] =
        eval->metrics.contains("accuracy") ? *eval->metrics.find("accuracy") : *eval->metrics.begin();
    line += fmt::format("  test {} (round {})", metric_text(name, value), eval->round.value);
  }
  line += fmt::format("  {} up, {} down", byte_size(dashboard.bytes_up), byte_size(dashboard.bytes_down));
  if (dashboard.seconds_left && dashboard.round.value < dashboard.rounds)
    line += fmt::format("  {} left", time_text(*dashboard.seconds_left));
  return line;
}

}  // namespace

std::string time_text(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

Progress::Progress(channels::Loop& loop, const job::Job& job, const channels::Network& network, double since,
                   Handlers handlers)
    : live_(is_terminal()),
      timer_(loop),
      mqtt_(
          loop,
          {.network = network,
           .name = job.name + "-viewer",
           .subscriptions = {roles::Topics(job.name).dashboard()}},
          {.up = std::move(handlers.subscribed),
           .down = [] {},
           .message =
               [this, since, changed = std::move(handlers.changed)](const channels::Mqtt::Message& message) {
                 auto dashboard = roles::decode<Dashboard>(message.payload);
                 if (dashboard.started < since) return;
                 // A retained snapshot may be from an aggregator that died long ago.
                 const double age = job::in_seconds(channels::calendar_time()) - dashboard.time;
                 heard_at_ =
                     channels::steady_time() -
                     (message.retained && age > job::in_seconds(silence) ? silence : channels::Duration{});
                 update(std::move(dashboard));
                 changed();
               }}) {
  timer_.every(refresh_period, [this] { refresh(); });
}

void Progress::update(Dashboard dashboard) {
  const Dashboard before = dashboard_.value_or(Dashboard{});
  const Dashboard& now = dashboard_.emplace(std::move(dashboard));
  const bool same_life = before.started == now.started && !before.warnings.empty();
  for (const Dashboard::Warning& warning : now.warnings) {
    if (!same_life || warning.number > before.warnings.back().number) say(printable(warning.text));
  }
  if (now.round != before.round && now.round) {
    say(now.recent.empty() ? fmt::format("resuming after round {} of {}", now.round.value, now.rounds)
                           : round_line(now));
  }
  if (now.state == Dashboard::State::done && before.state != now.state && now.eval &&
      now.eval->round == now.round) {
    say(final_line(*now.eval));
  }
  refresh();
}

std::string Progress::waiting_line() const {
  if (!dashboard_) return "waiting for the aggregator";
  if (dashboard_->state == Dashboard::State::done || dashboard_->state == Dashboard::State::failed) return {};
  if (channels::steady_time() - heard_at_ > silence)
    return "waiting for the aggregator, which has gone silent";
  return dashboard_->waiting_for.empty() ? "" : "waiting for " + listing(dashboard_->waiting_for, 6);
}

void Progress::refresh() {
  if (live_) return draw(footer());
  const std::string waiting = waiting_line();
  if (waiting.empty() || waiting == reminded_ || channels::steady_time() - said_at_ < reminder_delay) return;
  say(waiting);
  reminded_ = waiting;
}

std::vector<std::string> Progress::footer() const {
  if (!dashboard_) return {waiting_line()};
  if (dashboard_->state == Dashboard::State::done) return {};
  const double share = static_cast<double>(dashboard_->round.value) /
                       static_cast<double>(std::max<std::uint64_t>(dashboard_->rounds, 1));
  const auto filled = static_cast<std::size_t>(std::min(share, 1.0) * bar_width);
  std::vector<std::string> lines{
      fmt::format("[{:-<{}}] {}", std::string(filled, '#'), bar_width, waiting_line())};
  for (const auto& [name, realm] : dashboard_->realms) {
    if (lines.size() > most_realm_rows) {
      lines.push_back(fmt::format("  and {} more", dashboard_->realms.size() - most_realm_rows));
      break;
    }
    std::string& line = lines.emplace_back(
        fmt::format("  {}: {}", printable(name), counted(realm.trainers.size(), "trainer")));
    if (realm.committers.size() == 1) line += fmt::format(", {} commits", realm.committers.front().text());
    if (!realm.pending.empty()) line += ", pending: " + names_of(realm.pending);
  }
  return lines;
}

void Progress::say(const std::string& line) {
  draw({});
  print(line + '\n');
  said_at_ = channels::steady_time();
  reminded_.clear();
}

// Lines are cut to the terminal's width, as one that wrapped could not be erased again.
void Progress::draw(const std::vector<std::string>& lines) {
  if (lines == drawn_) return;
  std::string text = drawn_.empty() ? "" : fmt::format("\r\x1b[{}A\x1b[J", drawn_.size());
  for (const std::string& line : lines) text += line.substr(0, terminal_width() - 1) + '\n';
  print(text);
  drawn_ = lines;
}

}  // namespace fedring::orchestrator
