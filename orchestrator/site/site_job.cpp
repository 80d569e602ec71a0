#include "orchestrator/site/site_job.hpp"

#include <fmt/core.h>

#include <csignal>

#include "channels/runtime/loop.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"

namespace fedring::orchestrator {

SiteJob::SiteJob(const Site& site, SiteAudit& audit, const std::string& name, roles::RunId run,
                 std::string text)
    : site_(site),
      audit_(audit),
      run_(run),
      text_(std::move(text)),
      job_(admit(site.policy, site.holder, name, text_)),
      folder_(site.policy.out / job_.name / std::to_string(run.value)) {
  job_.file = folder_ / "job.json";
  audit_.write({.what = "accepted",
                .job = job_.name,
                .run = run_,
                .program = job_.role_in(site.holder.realm)->program,
                .params = job_.params});
}

const SitePolicy::Program& SiteJob::program() const {
  return site_.policy.programs.at(job_.role_in(site_.holder.realm)->program);
}

// The hub is told no more than that something failed, since the site's paths and output stay at the site.
void SiteJob::start() {
  outcome_.reset();
  failure_.reset();
  try {
    tensor::make_folder(folder_ / "logs");
    tensor::replace_file(job_.file, text_);
    for (std::uint32_t index = 0; index < trainers_at(site_.holder.realm, job_); ++index) {
      job::Worker plan =
          job::plan_trainer(job_, {site_.holder.realm, index}, {.access = site_.access, .out = folder_});
      if (std::ranges::any_of(trainers_, [&](const Trainer& each) { return each.worker.id() == plan.id; }))
        continue;
      plan.command = program().command;
      plan.directory = program().folder;
      share_the_machine(plan, site_.policy.max_jobs * trainers_at(site_.holder.realm, job_));
      note_start(plan.id);
      trainers_.emplace_back(plan, folder_ / "logs",
                             Supervised::Extras{.environment = rendezvous_.environment_of(plan.id)});
    }
  } catch (const std::runtime_error& error) {
    log::warning("job {}: {}", job_.name, error.what());
    give_up("its program cannot be started; the agent's log says why");
  }
}

void SiteJob::note_start(const std::string& id) {
  audit_.write(
      {.what = "started", .job = job_.name, .run = run_, .trainer = id, .command = program().command});
}

void SiteJob::give_up(const std::string& cause) {
  audit_.write({.what = "gave up", .job = job_.name, .run = run_, .cause = cause});
  failure_ = cause;
  if (trainers_.empty()) outcome_ = {roles::SiteNotReady::State::refused, cause};
}

void SiteJob::restart_crashed() {
  for (auto crashed = trainers_.begin(); !kill_at_ && crashed != trainers_.end();) {
    if (!crashed->has_logged_exit) {
      ++crashed;
      continue;
    }
    restart(*crashed);
    crashed = trainers_.begin();
  }
}

// The ranks of a process group stand and fall together. A restart does not help after bad input.
void SiteJob::restart(Trainer& crashed) {
  const std::string id = crashed.worker.id();
  const ExitStatus exit = crashed.worker.process().exit_status().value();
  const auto is_in_group = [group = rendezvous_.group_of(id)](const Trainer& each) {
    return std::ranges::count(group, each.worker.id()) > 0;
  };
  std::string cause = fmt::format("{} {}, and its log is at the site", id, exit.text());
  if (exit.status != status_bad_input && crashed.worker.restarts() < Supervised::most_restarts) {
    try {
      for (Trainer& each : trainers_) {
        if (!is_in_group(each)) continue;
        note_start(each.worker.id());
        each.has_logged_exit = false;
        each.worker.restart({.environment = rendezvous_.environment_of(each.worker.id())});
      }
      return;
    } catch (const std::runtime_error& error) {
      log::warning("job {}: {}", job_.name, error.what());
      cause = "its program cannot be started again; the agent's log says why";
    }
  }
  trainers_.remove_if(is_in_group);
  give_up(cause);
}

void SiteJob::end() {
  if (kill_at_ || trainers_.empty()) return;
  kill_at_ = channels::steady_time() + Supervised::time_to_leave;
  for (Trainer& each : trainers_) each.worker.process().signal(SIGTERM);
}

void SiteJob::poll(bool may_restart) {
  if (trainers_.empty()) return;
  trainers_.remove_if([&](Trainer& each) {
    if (kill_at_ && channels::steady_time() > *kill_at_) each.worker.process().signal(SIGKILL);
    const std::optional<ExitStatus>& exit = each.worker.process().exit_status();
    if (!exit) return false;
    if (!std::exchange(each.has_logged_exit, true))
      audit_.write({.what = "ended",
                    .job = job_.name,
                    .run = run_,
                    .trainer = each.worker.id(),
                    .cause = "it " + exit->text()});
    return exit->clean() || kill_at_ || !may_restart;
  });
  if (!trainers_.empty() || std::exchange(kill_at_, std::nullopt) || !may_restart) return;
  using State = roles::SiteNotReady::State;
  outcome_ = {failure_ ? State::refused : State::exited,
              failure_.value_or("its trainers have ended before the job")};
}

}  // namespace fedring::orchestrator
