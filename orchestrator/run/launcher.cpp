#include "orchestrator/run/launcher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <set>
#include <thread>

#include "channels/mqtt/paho.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "job/tier.hpp"
#include "orchestrator/run/local_environment.hpp"
#include "orchestrator/run/rendezvous.hpp"
#include "orchestrator/run/supervised.hpp"
#include "orchestrator/viewing/dashboard_server.hpp"
#include "orchestrator/viewing/progress.hpp"
#include "orchestrator/viewing/viewer.hpp"
#include "tensor/files/file.hpp"

namespace fedring::orchestrator {
namespace {

namespace fs = std::filesystem;
using JobState = roles::Dashboard::State;

constexpr channels::Duration poll_period = std::chrono::milliseconds(10);
constexpr channels::Duration time_for_last_snapshot = std::chrono::seconds(5);
constexpr int status_interrupted = 128 + SIGINT;
constexpr int status_terminated = 128 + SIGTERM;

std::size_t aggregators_in(const job::Job& job) {
  return job.aggregator.shards + job::Tier::middles(job).size();
}

void require_reachable_by_sites(const job::Job& job, job::Access access, const RunOptions& options) {
  if (options.secure || access.kit.empty()) {
    throw InputError(
        fmt::format("{}: the job names a program, which the sites' agents start; pass --kits with their "
                    "federation's kits",
                    job.file.string()));
  }
  access.kit = access.kit / job::Principal{job.federation_name(), job::Principal::Kind::viewer}.folder();
  const auto is_brokered = [&](const job::TrainerId& id) {
    return job::Tier::above(job, id).is_brokered(id);
  };
  if (std::ranges::all_of(job.expected_trainers(), is_brokered)) return;
  if (job::is_loopback(channels::Network(job, access).broker().address.host)) return;
  throw InputError(fmt::format(
      R"({}: no site could dial an aggregator on loopback; give the uplink "backend": "mqtt", or start )"
      "fedring-aggregator with --listen",
      job.file.string()));
}

class Launcher {
 public:
  Launcher(const job::Job& job, job::Deployment deployment, const RunOptions& options)
      : job_(job),
        options_(options),
        shards_(job.aggregator.shards),
        aggregators_(aggregators_in(job)),
        out_(deployment.out.value()),
        logs_(out_ / "logs") {
    loop_.on_termination([this](std::string_view signal) {
      say(fmt::format("stopped by {}; run it again with the same --out to resume", signal));
      status_ = signal == "SIGINT" ? status_interrupted : status_terminated;
      loop_.stop();
    });
    tensor::make_folder(logs_);
    if (job.privacy.threshold && !options.secure && deployment.access.kit.empty())
      throw InputError(job.file.string() +
                       ": secure aggregation needs the sites' kits; pass --secure or --kits");
    deployment.access = local_environment_.emplace(job, deployment.access, options.secure, logs_).access();
    plan_ = job::plan(job, deployment);
    for (job::Worker& worker : plan_) share_the_machine(worker, plan_.size() - aggregators_);
  }

  Launcher(Launcher&&) = delete;

  /// Workers get a moment to leave the job, and the broker stays until they have.
  ~Launcher() {
    for (Supervised& worker : workers_) worker.process().signal(SIGTERM);
    const auto deadline = channels::steady_time() + Supervised::time_to_leave;
    while (!std::ranges::all_of(workers_, &Supervised::ended) && channels::steady_time() < deadline) {
      std::this_thread::sleep_for(poll_period);
    }
  }

  int run() {
    const auto changed = [this] {
      progress_.value().update();
      if (!viewer_.value().job_status().dashboard) return;
      if (!first_round_seen_) first_round_seen_ = dashboard().round;
      start_workers(plan_.size());
    };
    const Viewer& viewer = viewer_.emplace(loop_, job_, local_environment_.value().network(),
                                           Viewer::Handlers{[this] { start(); }, changed},
                                           job::in_seconds(channels::calendar_time()));
    progress_.emplace(loop_, viewer.job_status());
    if (options_.dashboard)
      say("the dashboard is at " +
          dashboard_server_.emplace(loop_, *options_.dashboard, viewer.job_status()).url());
    timer_.after(std::max<channels::Duration>(job_.failure_timeout, std::chrono::seconds(5)),
                 [this] { throw RunError("cannot reach the broker at " + broker_url()); });
    loop_.run();
    return status_;
  }

 private:
  [[nodiscard]] std::string broker_url() const { return local_environment_.value().network().broker().url(); }
  void say(const std::string& line) { progress_.value().say(line); }
  [[nodiscard]] roles::Dashboard dashboard() const {
    return viewer_.value().job_status().dashboard.value_or(roles::Dashboard{});
  }
  /// A job that ends early may have any round as its last.
  [[nodiscard]] bool may_be_over() const {
    if (job_.rounds == 0) return dashboard().state == JobState::done;
    return dashboard().round.value == job_.rounds || dashboard().stopping;
  }

  std::list<Supervised>::iterator worker_at(std::size_t place) {
    return std::next(workers_.begin(), static_cast<std::ptrdiff_t>(std::min(place, workers_.size())));
  }

  // On a shared broker the job may be running already, and these trainers would replace the trainers of that
  // run. So they start only after the first snapshot, which shows that the aggregator has found no other
  // aggregator.
  void start() {
    if (!workers_.empty()) return;
    say(fmt::format("job {}: {} in {}, {}; broker {}; logs in {}", job_.name,
                    counted(job_.expected_trainers().size(), "trainer"),
                    counted(job_.realms().size(), "realm"), counted(job_.rounds, "round"), broker_url(),
                    logs_.string()));
    start_workers(local_environment_.value().broker() != nullptr ? plan_.size() : 1);
    timer_.every(poll_period, [this] { poll(); });
  }

  void start_workers(std::size_t count) {
    while (workers_.size() < count) {
      const job::Worker& worker = plan_[workers_.size()];
      try {
        workers_.emplace_back(worker, logs_, extras_for(worker.id));
      } catch (const InputError& error) {
        throw InputError(fmt::format("{}: roles.{}: {}", job_.file.string(), worker.role, error.what()));
      }
    }
  }

  /// Once a snapshot has arrived, the aggregator has gone back to `from_round`. It must not go back again
  /// after a crash.
  Supervised::Extras extras_for(const std::string& id) {
    Supervised::Extras extras{.environment = rendezvous_.environment_of(id)};
    if (!options_.from_round || first_round_seen_ || id != plan_.front().id) return extras;
    if (job_.aggregator.command.empty()) {
      extras.flags = {"--from-round", std::to_string(*options_.from_round)};
    } else {
      extras.environment["FEDRING_FROM_ROUND"] = std::to_string(*options_.from_round);
    }
    return extras;
  }

  std::vector<Supervised*> group_of(const Supervised& worker) {
    std::vector<Supervised*> group;
    for (const std::string& id : rendezvous_.group_of(worker.id()))
      group.push_back(&*std::ranges::find(workers_, id, &Supervised::id));
    return group;
  }

  void poll() {
    if (Child* broker = local_environment_.value().broker(); broker != nullptr && broker->exit_status())
      restart_broker(*broker);
    for (Supervised& worker : workers_) {
      if (worker.ended() && !given_up_.contains(worker.id()) &&
          !worker.process().exit_status().value().clean())
        handle_crash(worker);
    }
    const auto ended = std::mem_fn(&Supervised::ended);
    const auto aggregator = std::find_if(workers_.begin(), worker_at(aggregators_), ended);
    const bool unfinished = !may_be_over();
    if (workers_.front().ended()) {
      finish();
    } else if (std::any_of(workers_.begin(), worker_at(shards_), ended) ||
               (aggregator != worker_at(aggregators_) && unfinished && !has_quorum())) {
      if (snapshot_is_overdue() && !logged_done())
        throw RunError("the job is not done. " + aggregator->exit_report());
    } else if (workers_.size() > aggregators_ &&
               std::all_of(worker_at(aggregators_), workers_.end(), ended)) {
      if (unfinished && snapshot_is_overdue() && !logged_done())
        throw RunError("every trainer has ended before the job. " + workers_.back().exit_report());
    }
  }

  void restart_broker(Child& dead) {
    const std::string what = "the broker " + dead.exit_status().value().text();
    if (++broker_restarts_ > Supervised::most_restarts) throw RunError(what + ":" + output_tail(dead));
    say(what + "; starting it again");
    local_environment_.value().restart_broker();
  }

  // A restart does not help after bad input, nor for a root aggregator that has decided to fail.
  void handle_crash(Supervised& worker) {
    const ExitStatus exit_status = worker.process().exit_status().value();
    const std::vector<Supervised*> group = group_of(worker);
    for (Supervised* each : group) {
      if (each->ended() && each->process().exit_status().value().status == status_bad_input)
        throw InputError(each->exit_report());
    }
    const bool is_root = std::any_of(workers_.begin(), worker_at(shards_),
                                     [&](const Supervised& each) { return &each == &worker; });
    // No round is left for the worker to join, and only the job's end shows whether the worker had finished.
    if (!is_root && dashboard().stopping && dashboard().state != JobState::done) return;
    const bool training_is_over = !is_root && may_be_over();
    if (training_is_over && exit_status.signal != 0) return;
    const bool cannot_recover = (is_root && exit_status.signal == 0) || dashboard().state == JobState::failed;
    if (cannot_recover || training_is_over) throw RunError(worker.exit_report());
    for (Supervised* each : group) each->process().signal(SIGKILL);
    if (worker.restarts() == Supervised::most_restarts) {
      for (const Supervised* each : group) given_up_.insert(each->id());
      if (is_root || dashboard().state != JobState::running || !has_quorum())
        throw RunError(worker.exit_report());
      return say("going on without it: " + worker.exit_report());
    }
    for (Supervised* each : group) each->restart(extras_for(each->id()));
    say(fmt::format("{} {}; starting {} again ({} of {})", worker.id(), exit_status.text(),
                    group.size() > 1 ? "its process group" : "it", worker.restarts(),
                    Supervised::most_restarts));
  }

  bool has_quorum() {
    std::set<roles::RingId> committers;
    const job::Tier root(job_);
    std::set<std::string> gone = given_up_;
    for (Supervised& worker : workers_) {
      if (worker.ended()) gone.insert(worker.id());
    }
    for (job::TrainerId id : job_.expected_trainers()) {
      while (!gone.contains(id.text()) && !root.serves(id)) id = job::Tier::above(job_, id).id();
      if (!gone.contains(id.text())) committers.insert(roles::RingId::of(id, job_));
    }
    return committers.size() >= root.quorum();
  }

  /// The event `done`, if it is the last in the event log. The log is read since the broker may have been
  /// down at the job's end.
  [[nodiscard]] std::optional<roles::events::Done> logged_done() const {
    constexpr std::uint64_t longest_done_event = std::uint64_t{2} << 20U;
    const tensor::File log(out_ / roles::events::log_file, tensor::File::Mode::update);
    const std::uint64_t size = std::min(log.size(), longest_done_event);
    const std::string tail = log.read_text(log.size() - size, size);
    const auto last = roles::events::LineReader().read(tail.substr(tail.rfind('\n', size - 2) + 1));
    const auto* done = last.empty() ? nullptr : std::get_if<roles::events::Done>(&last.back().event);
    return done == nullptr ? std::nullopt : std::optional(*done);
  }

  /// The first call starts a wait for the last snapshot. Returns true once that wait is over.
  bool snapshot_is_overdue() {
    if (!snapshot_due_) snapshot_due_ = channels::steady_time() + time_for_last_snapshot;
    return channels::steady_time() > *snapshot_due_;
  }

  // Called once the root's coordinator has exited. A trainer's own program may have work left after its last
  // round, so the trainers in the last snapshot are waited for. The others get a moment, since a trainer that
  // has left over bad input may still be exiting.
  void finish() {
    if (!done_) done_ = logged_done();
    if (!done_) throw RunError("the job is not done. " + workers_.front().exit_report());
    if (dashboard().state != JobState::done && !snapshot_is_overdue()) return;
    std::set<std::string> in_last_snapshot;
    const roles::Dashboard last = dashboard();
    for (const auto& [name, realm] : last.realms) {
      for (const job::TrainerId& id : realm.trainers) in_last_snapshot.insert(id.text());
    }
    if (std::ranges::any_of(workers_, [&](Supervised& each) {
          return in_last_snapshot.contains(each.id()) && !each.ended();
        }))
      return;
    if (!std::ranges::all_of(workers_, std::mem_fn(&Supervised::ended)) && !snapshot_is_overdue()) return;
    if (dashboard_server_ && dashboard_server_->browser_awaits_the_end()) return;
    say_the_end(last);
    loop_.stop();
  }

  void say_the_end(const roles::Dashboard& last) {
    const bool is_final = last.stopped_by != roles::events::StoppedBy::request;
    if (!is_final) {
      say(fmt::format("an operator stopped it after round {}; run it again with the same --out to go on",
                      last.round.value));
    } else if (last.round && first_round_seen_ == last.round) {
      say(roles::events::nothing_trained(last.round, last.stopping));
    } else if (last.stopped_by) {
      say(fmt::format("the job is done after round {}, as {}", last.round.value, text_of(*last.stopped_by)));
    }
    if (const auto absences = roles::events::absences_in(done_.value())) say(*absences);
    if (const fs::path model = out_ / "model.safetensors"; exists(model))
      say("the model is " + model.string());
    if (const auto best = done_.value().best_round)
      say(fmt::format("the best model, of round {}, is {}", best->value,
                      (out_ / "best.safetensors").string()));
  }

  const job::Job& job_;
  const RunOptions& options_;
  std::size_t shards_;
  std::size_t aggregators_;
  fs::path out_;
  fs::path logs_;
  std::vector<job::Worker> plan_;
  int status_ = status_done;
  int broker_restarts_ = 0;
  std::set<std::string> given_up_;
  Rendezvous rendezvous_{job_};
  std::optional<channels::Duration> snapshot_due_;
  std::optional<roles::Round> first_round_seen_;  // The last finished round, as of the first snapshot.
  std::optional<roles::events::Done> done_;

  channels::Loop loop_;
  channels::Timer timer_{loop_};
  std::optional<LocalEnvironment> local_environment_;
  std::optional<Viewer> viewer_;
  std::optional<Progress> progress_;
  std::optional<DashboardServer> dashboard_server_;
  std::list<Supervised> workers_;  // In the plan's order, so the aggregators are first.
};

}  // namespace

int launch(const job::Job& job, job::Deployment deployment, const RunOptions& options) {
  if (job.has_programs()) require_reachable_by_sites(job, deployment.access, options);
  if (const std::size_t workers =
          (job.has_programs() ? 0 : job.expected_trainers().size()) + aggregators_in(job);
      workers > most_local_workers) {
    throw InputError(fmt::format(
        "{}: the job has {} workers, and run starts at most {}; spread them over machines with fedring plan",
        job.file.string(), workers, most_local_workers));
  }
  channels::Paho::keep_threads();
  return Launcher(job, std::move(deployment), options).run();
}

}  // namespace fedring::orchestrator
