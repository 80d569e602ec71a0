#include "orchestrator/site/agent.hpp"

#include <fmt/core.h>

#include "channels/mqtt/mqtt.hpp"
#include "diagnostics/log.hpp"
#include "orchestrator/run/local_environment.hpp"
#include "orchestrator/site/site_job.hpp"
#include "roles/protocol/topics.hpp"
#include "roles/protocol/wire.hpp"
#include "roles/site/queue.hpp"
#include "trust/kit.hpp"

namespace fedring::orchestrator {
namespace {

using Heartbeat = roles::AggregatorHeartbeat;

constexpr channels::Duration agent_poll_period = std::chrono::milliseconds(50);
constexpr channels::Duration status_period = std::chrono::seconds(1);
constexpr channels::Duration least_silence = std::chrono::seconds(4);
constexpr std::size_t most_offers = 1024;

/// What the agent knows of one job.
struct OfferedJob {
  Heartbeat aggregator;
  channels::Duration heard_at{};
  roles::Incarnation decided_for;  // The aggregator whose job has been accepted or refused.
  std::optional<std::string> refusal;
  std::unique_ptr<SiteJob> accepted;
  bool is_due_to_start = false;

  [[nodiscard]] channels::Duration silence() const { return channels::steady_time() - heard_at; }
  [[nodiscard]] bool is_over() const {
    return aggregator.state == Heartbeat::State::done || aggregator.state == Heartbeat::State::failed;
  }
  /// An aggregator that has just died counts as serving, since it may be back in a moment.
  [[nodiscard]] bool is_served() const {
    return !is_over() && silence() < std::max(aggregator.failure_timeout, least_silence);
  }
  [[nodiscard]] bool is_running() const { return accepted && accepted->is_running(); }
  [[nodiscard]] bool is_decided() const { return decided_for == aggregator.incarnation; }
  [[nodiscard]] bool is_queued() const { return accepted && is_due_to_start && is_served() && !is_running(); }
};

tensor::File lock_of(const std::filesystem::path& out) {
  tensor::make_folder(out);
  tensor::File lock(out / "agent.lock", tensor::File::Mode::update);
  if (!lock.try_lock()) throw InputError(fmt::format("{}: another agent is using this folder", out.string()));
  return lock;
}

class Agent {
 public:
  Agent(Site site, const channels::Network& network)
      : site_(std::move(site)),
        mqtt_(loop_,
              {.network = network,
               .name = site_.holder.name(),
               .subscriptions = {roles::Topics("+").aggregator_heartbeat(), roles::Topics("+").inbox(self_)}},
              {.up = [this] { log::info("{} is waiting for work", site_.holder.text()); },
               .down = [] {},
               .message = [this](const channels::Mqtt::Message& message) { hear(message); }}) {}

  void run() {
    loop_.on_termination([this](const char* /*signal*/) { is_leaving_ = true; });
    channels::Timer polling(loop_);
    polling.every(agent_poll_period, [this] { poll(); });
    channels::Timer reporting(loop_);
    reporting.every(status_period, [this] { publish_status(); });
    loop_.run();
  }

 private:
  void hear(const channels::Mqtt::Message& message) {
    message.require_live();
    const std::string name = roles::Topics::job_of(message.topic);
    if (const auto fault = job::fault_in_name(name)) throw ProtocolError(*fault);
    const auto notice = roles::decode<roles::Notice>(message.payload);
    const auto* heartbeat = std::get_if<Heartbeat>(&notice);
    if (heartbeat != nullptr && heartbeat->realm.empty()) hear(name, *heartbeat);
    const auto* config = std::get_if<roles::RunConfig>(&notice);
    if (config != nullptr && config->job_file && jobs_.contains(name)) decide(name, jobs_.at(name), *config);
  }

  // A second aggregator for a job that is being served soon gives up, and must not end that job's trainers.
  // Nor must the next run of a job that has ended, whose programs may still be saving their results.
  void hear(const std::string& name, const Heartbeat& heartbeat) {
    const auto known = jobs_.find(name);
    const bool is_same =
        known != jobs_.end() && known->second.aggregator.incarnation == heartbeat.incarnation;
    if (heartbeat.state != Heartbeat::State::serving) {
      if (is_same && !known->second.is_over()) known->second.aggregator.state = heartbeat.state;
      return;
    }
    if (!heartbeat.offer || heartbeat.offer->federation != site_.holder.federation) return;
    if (known == jobs_.end() && jobs_.size() == most_offers) return;
    OfferedJob& job = jobs_[name];
    if (job.is_over() && job.is_running())
      return send(name, roles::SiteNotReady{roles::SiteNotReady::State::queued});
    const bool is_taken =
        job.aggregator.incarnation && job.is_served() && job.aggregator.state == Heartbeat::State::serving;
    if (is_taken && heartbeat.run != job.aggregator.run) return;
    job.aggregator = heartbeat;
    job.heard_at = channels::steady_time();
    if (!job.is_decided()) return send(name, roles::ConfigRequest{.wants_job_file = true});
    if (job.refusal) return send(name, roles::SiteNotReady{.cause = *job.refusal});
    job.accepted->restart_crashed();
    if (job.is_queued()) return send(name, roles::SiteNotReady{roles::SiteNotReady::State::queued});
    if (const auto& outcome = job.accepted->outcome()) return send(name, *outcome);
    if (heartbeat.offer->state != roles::JobOffer::State::training)
      send(name, roles::SiteNotReady{roles::SiteNotReady::State::running});
  }

  // The aggregator is asked again until the trainers of the run before have ended.
  void decide(const std::string& name, OfferedJob& job, const roles::RunConfig& config) {
    if (config.aggregator != job.aggregator.incarnation || job.is_decided()) return;
    const bool is_as_before = job.accepted && job.accepted->is(config.run, config.job_file.value());
    if (!is_as_before && job.is_running()) return job.accepted->end();
    job.decided_for = config.aggregator;
    job.is_due_to_start = true;
    if (is_as_before) return;
    job.accepted.reset();
    job.refusal.reset();
    try {
      job.accepted = std::make_unique<SiteJob>(site_, audit_, name, config.run, config.job_file.value());
    } catch (const InputError& error) {
      audit_.write({.what = "refused",
                    .job = name,
                    .run = config.run,
                    .cause = error.what(),
                    .params = config.params});
      send(name, roles::SiteNotReady{.cause = job.refusal.emplace(error.what())});
    }
  }

  void poll() {
    std::vector<roles::site::QueuedJob> queue;
    std::size_t running = 0;
    for (auto& [name, job] : jobs_) {
      if (!job.accepted) continue;
      job.accepted->poll(job.is_served());
      running += job.is_running() ? 1 : 0;
      const bool has_overstayed = job.is_over() && job.silence() > site_.policy.exit_wait + status_period;
      if (is_leaving_ || has_overstayed || !(job.is_running() || job.is_queued())) continue;
      queue.push_back({name, job.aggregator.run, job.is_served(), job.is_over(),
                       job.aggregator.offer.value().state, job.is_running()});
    }
    if (is_leaving_ && running == 0) return loop_.stop();
    run_only(roles::site::jobs_to_run(std::move(queue), site_.policy.max_jobs), running);
    std::erase_if(jobs_,
                  [](const auto& entry) { return !entry.second.is_served() && !entry.second.is_running(); });
  }

  // A job that gives way holds its place until its trainers have ended.
  void run_only(const std::set<std::string>& chosen, std::size_t running) {
    for (auto& [name, job] : jobs_) {
      if (job.is_running() && (!chosen.contains(name) || job.accepted->is_ending())) {
        job.accepted->end();
        job.is_due_to_start = true;
      } else if (chosen.contains(name) && job.is_due_to_start && job.is_decided() && job.is_served()) {
        if (!job.is_running() && running++ >= site_.policy.max_jobs) continue;
        job.is_due_to_start = false;
        job.accepted->start();
      }
    }
  }

  void send(const std::string& name, const roles::Request& request) {
    mqtt_.publish({roles::Topics(name).requests(self_), roles::encode(request)});
  }

  void publish_status() {
    roles::SiteStatus status{.programs = site_.policy.program_names(), .max_jobs = site_.policy.max_jobs};
    for (const auto& [name, job] : jobs_) {
      if (job.is_running()) status.running.push_back(name);
      if (job.is_queued()) status.queued.push_back(name);
    }
    mqtt_.publish({roles::Topics(site_.holder.federation).site(site_.holder.realm), roles::encode(status)});
  }

  const Site site_;
  const job::TrainerId self_{site_.holder.realm, 0};  // The kit allows the agent that trainer's topics.
  const tensor::File lock_ = lock_of(site_.policy.out);
  SiteAudit audit_{site_.policy.out};
  std::map<std::string, OfferedJob> jobs_;
  bool is_leaving_ = false;
  channels::Loop loop_;
  channels::Mqtt mqtt_;
};

}  // namespace

void serve_site(SitePolicy policy, const job::Access& access) {
  const job::Principal holder = trust::Kit::load(access.kit).holder;
  const channels::Network network({.file = policy.file, .name = holder.federation}, access);
  std::ignore = network.site();
  hand_down_passwords(network, access);
  Agent({std::move(policy), holder, access}, network).run();
}

}  // namespace fedring::orchestrator
