// Tells people how the job is doing: on the events topic, on the dashboard topic and in the log.
#pragma once

#include <functional>

#include "aggregator/monitoring/sites.hpp"
#include "channels/mqtt/mqtt.hpp"
#include "roles/monitoring/dashboard.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::aggregator {

class Monitor {
 public:
  /// Gives the roster, and whether the job is stopping.
  using Survey = std::function<std::pair<roles::Roster, bool>()>;

  Monitor(const job::Job& job, roles::Round finished, channels::Mqtt& mqtt, Sites sites, Survey survey);

  /// The event with the calendar's time of the steady clock's `at`.
  [[nodiscard]] roles::events::Logged date(const roles::events::Event& event, roles::Time at) const;
  /// `line` is the event in JSON. Steps come too fast for the log and the dashboard to have each.
  void announce(const roles::events::Logged& logged, const std::string& line);

  /// Publishes the dashboard if the roster has changed or the last one is getting old.
  void refresh();
  void connected();
  /// Whether it has published a dashboard, as it does not while a rival may serve the job.
  [[nodiscard]] bool has_spoken() const { return dashboard_.time > 0; }
  /// The aggregator is leaving a job that is not over.
  void suspend();

 private:
  void publish();
  void send();

  const job::Job& job_;
  roles::Topics topics_;
  channels::Mqtt& mqtt_;
  Sites sites_;
  Survey survey_;
  roles::Dashboard dashboard_;
  std::optional<channels::Duration> quiet_until_;
  channels::Duration published_at_{};
  channels::Duration step_logged_at_{};
  channels::Duration quiet_since_ = channels::steady_time();
};

}  // namespace fedring::aggregator
