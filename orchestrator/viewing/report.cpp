#include "orchestrator/viewing/report.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/viewing/page.hpp"
#include "tensor/files/file.hpp"

namespace fedring::orchestrator {
namespace {

namespace events = roles::events;
namespace fs = std::filesystem;
using roles::Dashboard;

constexpr std::uint64_t piece_bytes = std::uint64_t{1} << 20U;
constexpr roles::History::Limits limits{
    .points = 500, .metrics = 16, .realms = 32, .timed_rounds = 1000, .incidents = 2000};

// A live aggregator fills these parts of a snapshot from its own state. A report rebuilds them from events.

void follow(Dashboard& dashboard, const events::Start& start) {
  dashboard.rounds = start.rounds.value_or(dashboard.rounds);
  dashboard.stopping = false;
  dashboard.cause.reset();
}

void follow(Dashboard& dashboard, const events::Stopping& /*stopping*/) { dashboard.stopping = true; }

void follow(Dashboard& dashboard, const events::Join& join) {
  if (join.trainer.is_aggregator()) {
    if (std::ranges::count(dashboard.middles, join.realm) == 0) dashboard.middles.push_back(join.realm);
    return;
  }
  Dashboard::Realm& realm = dashboard.realms[join.realm];
  for (auto* list : {&realm.trainers, &realm.committers, &realm.pending}) std::erase(*list, join.trainer);
  realm.pending.push_back(join.trainer);
}

void follow(Dashboard& dashboard, const events::Leave& leave) {
  if (leave.trainer.is_aggregator()) return;
  Dashboard::Realm& realm = dashboard.realms[leave.realm];
  for (auto* list : {&realm.trainers, &realm.committers, &realm.pending}) std::erase(*list, leave.trainer);
}

void follow(Dashboard& dashboard, const events::ViewChange& view) {
  if (!view.committer || view.committer->is_aggregator()) return;
  Dashboard::Realm& realm = dashboard.realms[view.realm];
  for (const job::TrainerId& id : view.members) {
    for (auto* list : {&realm.trainers, &realm.committers, &realm.pending}) std::erase(*list, id);
    realm.trainers.insert(std::ranges::upper_bound(realm.trainers, id), id);
  }
  realm.committers.push_back(*view.committer);
}

void follow(Dashboard& /*dashboard*/, const auto& /*no news of that kind*/) {}

JobStatus read_log(const fs::path& path) {
  const tensor::File file(path, tensor::File::Mode::read);
  JobStatus job_status{.history = {.limits = limits}};
  Dashboard& dashboard = job_status.dashboard.emplace();
  events::LineReader lines;
  for (std::uint64_t offset = 0, size = file.size(); offset < size; offset += piece_bytes) {
    for (const events::Logged& logged :
         lines.read(file.read_text(offset, std::min(piece_bytes, size - offset)))) {
      job_status.job = job_status.history.job = logged.job;
      dashboard.time = logged.time;
      if (dashboard.started == 0) dashboard.started = logged.time;
      std::visit([&](const auto& event) { follow(dashboard, event); }, logged.event);
      dashboard.note(logged.event);
      job_status.history.note(logged);
    }
  }
  if (job_status.history.counts.empty())
    throw InputError(fmt::format("{}: it has no event that this fedring can read", path.string()));
  if (const std::uint64_t lost = lines.unreadable() + (lines.in_mid_line() ? 1 : 0); lost > 0)
    log::warning("{}: left out {} that this fedring cannot read", path.string(), counted(lost, "line"));

  dashboard.rounds = std::max(dashboard.rounds, dashboard.round.value);
  job_status.state = JobStatus::State::unfinished;
  if (dashboard.state == Dashboard::State::done) job_status.state = JobStatus::State::done;
  if (dashboard.state == Dashboard::State::failed) job_status.state = JobStatus::State::failed;
  return job_status;
}

}  // namespace

void write_report(const fs::path& folder, const fs::path& file) {
  const fs::path log = folder / events::log_file;
  if (!is_regular_file(log))
    throw InputError(fmt::format("{}: there is no such file; name the job's --out folder", log.string()));
  if (file.extension() != ".html")
    throw InputError(fmt::format("{}: the report's name must end in .html", file.string()));
  const std::string text = page(read_log(log), false);
  tensor::File(file, tensor::File::Mode::replace).write(0, std::as_bytes(std::span(text)));
}

}  // namespace fedring::orchestrator
