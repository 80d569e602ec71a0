// Follows a job through its broker alone, and keeps a `JobStatus` up to date. A snapshot is the `Dashboard`
// message that the aggregator publishes.
#pragma once

#include "channels/mqtt/mqtt.hpp"
#include "orchestrator/viewing/job_status.hpp"
#include "roles/protocol/messages.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::orchestrator {

/// The broker retains the snapshot of an aggregator that has died, and clocks differ. So only a heartbeat
/// shows that the aggregator is alive.
class Viewer {
 public:
  struct Handlers {
    channels::Callback subscribed = [] {};
    channels::Callback changed = [] {};  ///< For each snapshot and each new state.
  };

  /// Snapshots are ignored if their aggregator started before `since`, in seconds of Unix time.
  Viewer(channels::Loop& loop, const job::Job& job, const channels::Network& network, Handlers handlers,
         double since = 0);
  Viewer(Viewer&&) = delete;

  [[nodiscard]] const JobStatus& job_status() const { return job_status_; }
  /// Whether the viewer has listened for long enough to be sure of the job's state.
  [[nodiscard]] bool is_sure() const;
  /// Whether the viewer has heard the agents of all sites, or has listened for long enough to know that it
  /// will not.
  [[nodiscard]] bool knows_the_sites() const;
  channels::Mqtt& broker() { return mqtt_; }

 private:
  struct Agent {
    std::string realm;
    channels::Duration heard_at{};
  };

  /// The agents that a holder of `site`'s kit may hear.
  static std::map<std::string, Agent> agents_of(const job::Job& job, const std::string& site);
  [[nodiscard]] std::vector<std::string> subscriptions() const;
  void hear(const channels::Mqtt::Message& message);
  void hear(const roles::AggregatorHeartbeat& heartbeat);
  [[nodiscard]] JobStatus::State state() const;
  [[nodiscard]] channels::Duration quiet_for() const { return channels::steady_time() - heard_at_; }
  void update_state(bool has_news);

  roles::Topics topics_;
  std::string site_;                     // The site whose kit the viewer has, or empty for the hub.
  std::map<std::string, Agent> agents_;  // By topic.
  Handlers handlers_;
  double since_;
  JobStatus job_status_;
  bool connected_ = false;
  bool retained_ = false;  // The last snapshot was a retained message.
  // The time of the last heartbeat, or of connecting or starting if that was later.
  channels::Duration heard_at_ = channels::steady_time();
  channels::Duration connected_at_ = heard_at_;
  std::optional<bool> alive_;
  roles::Incarnation aggregator_;
  channels::Timer timer_;
  channels::Mqtt mqtt_;
};

}  // namespace fedring::orchestrator
