// A job that a site has accepted, and its trainers there. Everything of the run goes into OUT/JOB/RUN, so a
// restarted agent's trainers find their state, and another run of the same name does not.
#pragma once

#include <list>

#include "orchestrator/run/rendezvous.hpp"
#include "orchestrator/run/supervised.hpp"
#include "orchestrator/site/policy.hpp"
#include "orchestrator/site/site_audit.hpp"
#include "roles/protocol/requests.hpp"

namespace fedring::orchestrator {

/// What all of an agent's jobs share.
struct Site {
  SitePolicy policy;
  job::Principal holder;
  job::Access access;
};

class SiteJob {
 public:
  /// Throws InputError as `admit` does. `site` and `audit` must outlive this object.
  SiteJob(const Site& site, SiteAudit& audit, const std::string& name, roles::RunId run, std::string text);
  SiteJob(SiteJob&&) = delete;

  [[nodiscard]] bool is(roles::RunId run, const std::string& text) const {
    return run == run_ && text == text_;
  }
  /// Whether any trainer's process is there, or is due to be restarted.
  [[nodiscard]] bool is_running() const { return !trainers_.empty(); }
  [[nodiscard]] bool is_ending() const { return kill_at_.has_value(); }
  /// Set once the site has no more to give to the job.
  [[nodiscard]] const std::optional<roles::SiteNotReady>& outcome() const { return outcome_; }

  /// Starts the trainers that are not running, with all their restarts ahead of them. The job must not be
  /// ending.
  void start();
  /// Restarts the trainers that have crashed. Call it only when the aggregator has just been heard, as a
  /// trainer also exits with an error when its job fails.
  void restart_crashed();
  /// Asks the trainers to leave the job. `poll` kills those that take too long.
  void end();
  /// Notes the trainers that have exited. Without `may_restart`, it forgets the crashed ones too.
  void poll(bool may_restart);

 private:
  struct Trainer {
    Supervised worker;
    bool has_logged_exit = false;

    Trainer(const job::Worker& plan, const std::filesystem::path& logs, const Supervised::Extras& extras)
        : worker(plan, logs, extras) {}
  };

  void note_start(const std::string& id);
  void restart(Trainer& crashed);
  void give_up(const std::string& cause);
  [[nodiscard]] const SitePolicy::Program& program() const;

  const Site& site_;
  SiteAudit& audit_;
  roles::RunId run_;
  std::string text_;
  job::Job job_;
  std::filesystem::path folder_;
  Rendezvous rendezvous_{job_};
  std::list<Trainer> trainers_;
  std::optional<job::Duration> kill_at_;
  std::optional<std::string> failure_;
  std::optional<roles::SiteNotReady> outcome_;
};

}  // namespace fedring::orchestrator
