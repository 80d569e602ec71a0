#include "orchestrator/viewing/logged_run.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"
#include "tensor/files/file.hpp"

namespace fedring::orchestrator {
namespace {

namespace events = roles::events;
namespace fs = std::filesystem;
using roles::Dashboard;

constexpr std::uint64_t piece_bytes = std::uint64_t{1} << 20U;
constexpr roles::History::Limits limits{.points = 500,
                                        .metrics = 16,
                                        .realms = 32,
                                        .timed_rounds = 1000,
                                        .incidents = 2000,
                                        .totalled_realms = 1000};

// A live aggregator fills these parts of a snapshot from its own state. A report rebuilds them from events.

void follow(Dashboard& dashboard, const events::Start& start) {
  dashboard.rounds = start.rounds.value_or(dashboard.rounds);
  dashboard.stopping = false;
  dashboard.cause.reset();
}

void follow(Dashboard& dashboard, const events::Stopping& stopping) {
  dashboard.stopping = true;
  dashboard.stopped_by = stopping.by.value_or(events::StoppedBy::request);
}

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

void note_for_comparison(LoggedRun& run, const events::Event& event) {
  if (const auto* start = std::get_if<events::Start>(&event)) {
    run.settings = start->settings.value_or(job::Settings{});
    run.settings.erase("name");
    if (start->params) run.settings.merge(job::settings_in(start->params->text, "params"));
    if (start->rounds) run.settings["rounds"] = std::to_string(*start->rounds);
  } else if (const auto* eval = std::get_if<events::Eval>(&event)) {
    if (!eval->best || eval->best->round == eval->round) run.result = run.status.dashboard.value().eval;
  }
}

}  // namespace

LoggedRun read_run(const fs::path& folder) {
  const fs::path path = folder / events::log_file;
  if (!is_regular_file(path))
    throw InputError(fmt::format("{}: there is no such file; name the job's --out folder", path.string()));
  const tensor::File file(path, tensor::File::Mode::read);
  LoggedRun run{{.history = {.limits = limits}}};
  JobStatus& job_status = run.status;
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
      note_for_comparison(run, logged.event);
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
  return run;
}

}  // namespace fedring::orchestrator
