#include "orchestrator/viewing/viewer.hpp"

#include <utility>

#include "roles/protocol/wire.hpp"

namespace fedring::orchestrator {
namespace {

using State = JobStatus::State;

constexpr channels::Duration update_period = std::chrono::milliseconds(100);
/// An aggregator's heartbeats come at least once a second.
constexpr channels::Duration longest_silence = std::chrono::seconds(4);
constexpr channels::Duration time_for_a_heartbeat = std::chrono::milliseconds(1200);

}  // namespace

Viewer::Viewer(channels::Loop& loop, const job::Job& job, const channels::Network& network, Handlers handlers,
               double since)
    : topics_(job.name),
      site_(network.holder() && network.holder()->kind == job::Principal::Kind::site ? network.site() : ""),
      agents_(agents_of(job, site_)),
      handlers_(std::move(handlers)),
      since_(since),
      job_status_{.job = job.name},
      timer_(loop),
      mqtt_(loop, {.network = network, .name = job.name + "-viewer", .subscriptions = subscriptions()},
            {.up =
                 [this] {
                   connected_ = true;
                   connected_at_ = heard_at_ = channels::steady_time();
                   alive_.reset();
                   handlers_.subscribed();
                 },
             .down = [this] { connected_ = false; },
             .message = [this](const channels::Mqtt::Message& message) { hear(message); }}) {
  timer_.every(update_period, [this] { update_state(false); });
}

std::map<std::string, Viewer::Agent> Viewer::agents_of(const job::Job& job, const std::string& site) {
  std::map<std::string, Agent> agents;
  for (const std::string& realm : job.realms()) {
    if (job.has_programs() && (site.empty() || realm == site))
      agents[roles::Topics(job.federation_name()).site(realm)] = {realm};
  }
  return agents;
}

std::vector<std::string> Viewer::subscriptions() const {
  std::vector topics{topics_.history(site_), topics_.dashboard(site_), topics_.aggregator_heartbeat()};
  for (const auto& [topic, agent] : agents_) topics.push_back(topic);
  return topics;
}

bool Viewer::knows_the_sites() const {
  return channels::steady_time() - connected_at_ > 2 * time_for_a_heartbeat ||
         std::ranges::all_of(agents_, [](const auto& entry) { return entry.second.heard_at.count() != 0; });
}

void Viewer::hear(const channels::Mqtt::Message& message) {
  if (const auto agent = agents_.find(message.topic); agent != agents_.end()) {
    message.require_live();
    job_status_.sites[agent->second.realm] = roles::decode<roles::SiteStatus>(message.payload);
    agent->second.heard_at = channels::steady_time();
  } else if (message.topic == topics_.history(site_)) {
    if (since_ == 0 || !message.retained)
      job_status_.history = roles::decode<roles::History>(message.payload);
  } else if (message.topic == topics_.dashboard(site_)) {
    auto dashboard = roles::decode<roles::Dashboard>(message.payload);
    if (dashboard.started < since_) return;
    job_status_.dashboard = std::move(dashboard);
    retained_ = message.retained;
    update_state(true);
  } else {
    message.require_live();
    const auto notice = roles::decode<roles::Notice>(message.payload);
    if (const auto* heartbeat = std::get_if<roles::AggregatorHeartbeat>(&notice)) hear(*heartbeat);
  }
}

// An aggregator whose heartbeat says done or failed is about to publish its last snapshot, so it still counts
// as alive.
void Viewer::hear(const roles::AggregatorHeartbeat& heartbeat) {
  if (heartbeat.state == roles::AggregatorHeartbeat::State::serving && job_status_.is_over() &&
      (retained_ || (aggregator_ && heartbeat.incarnation != aggregator_)))
    job_status_.dashboard.reset();  // The snapshot was from an earlier run.
  if (heartbeat.state != roles::AggregatorHeartbeat::State::gone) {
    aggregator_ = heartbeat.incarnation;
    heard_at_ = channels::steady_time();
    alive_ = true;
  } else if (heartbeat.incarnation == aggregator_) {
    alive_ = false;
  }
  update_state(false);
}

State Viewer::state() const {
  using Reported = roles::Dashboard::State;
  const std::optional<Reported> reported =
      job_status_.dashboard ? std::optional(job_status_.dashboard->state) : std::nullopt;
  if (reported == Reported::done) return State::done;
  if (reported == Reported::failed) return State::failed;
  if (!connected_) return State::unreachable;
  if (!reported) return State::absent;
  if (quiet_for() > longest_silence || alive_ == false) return State::dead;
  if (!alive_) return State::unconfirmed;
  return reported == Reported::running ? State::running : State::waiting;
}

bool Viewer::is_sure() const {
  if (job_status_.state == State::unreachable || job_status_.state == State::absent)
    return quiet_for() > longest_silence;
  if (job_status_.is_over() && retained_) return quiet_for() > time_for_a_heartbeat;
  return job_status_.state != State::unconfirmed;
}

void Viewer::update_state(bool has_news) {
  for (const auto& [topic, agent] : agents_) {
    if (connected_ && channels::steady_time() - agent.heard_at > longest_silence)
      job_status_.sites[agent.realm].reset();
  }
  const State before = std::exchange(job_status_.state, state());
  if (has_news || before != job_status_.state) handlers_.changed();
}

}  // namespace fedring::orchestrator
