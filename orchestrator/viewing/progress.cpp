#include "orchestrator/viewing/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "diagnostics/wording.hpp"
#include "orchestrator/viewing/text.hpp"

namespace fedring::orchestrator {
namespace {

using roles::Dashboard;

constexpr channels::Duration refresh_period = std::chrono::milliseconds(250);
constexpr channels::Duration reminder_delay = std::chrono::seconds(5);

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

winsize terminal_size() {
  winsize size{};
  const bool known = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0;
  return known ? size : winsize{24, 80};
}

void print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

Progress::Progress(channels::Loop& loop, const JobStatus& job_status)
    : job_status_(job_status), live_(is_terminal()), timer_(loop) {
  timer_.every(refresh_period, [this] { refresh(); });
}

void Progress::update() {
  if (!job_status_.dashboard) return refresh();
  const Dashboard& now = *job_status_.dashboard;
  const Dashboard before = std::exchange(shown_, now);
  const bool same_incarnation = before.started == now.started && !before.warnings.empty();
  for (const Dashboard::Warning& warning : now.warnings) {
    if (!same_incarnation || warning.number > before.warnings.back().number) say(printable(warning.text));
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

void Progress::refresh() {
  if (job_status_.is_over()) return draw({});
  if (live_) return draw(overview(job_status_));
  const std::string headline = job_status_.headline();
  if (headline.empty() || headline == reminded_ || channels::steady_time() - said_at_ < reminder_delay)
    return;
  say(headline);
  reminded_ = headline;
}

void Progress::say(const std::string& line) {
  draw({});
  print(line + '\n');
  said_at_ = channels::steady_time();
  reminded_.clear();
}

// Lines are cut to the terminal's size, since text that has wrapped or scrolled away cannot be erased again.
void Progress::draw(std::vector<std::string> lines) {
  const winsize size = terminal_size();
  lines.resize(std::min<std::size_t>(lines.size(), size.ws_row - 1));
  if (lines == drawn_) return;
  std::string text = drawn_.empty() ? "" : fmt::format("\r\x1b[{}A\x1b[J", drawn_.size());
  for (const std::string& line : lines) text += fmt::format("{}\n", clipped(line, size.ws_col - 1));
  print(text);
  drawn_ = std::move(lines);
}

}  // namespace fedring::orchestrator
