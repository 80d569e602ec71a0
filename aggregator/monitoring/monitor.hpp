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
  /// Gives the roster, and who has stopped the job, if it is stopping.
  using StatusSource = std::function<std::pair<roles::Roster, std::optional<roles::events::StoppedBy>>()>;

  Monitor(const job::Job& job, roles::Round finished, channels::Mqtt& mqtt, Sites sites, StatusSource status);

  /// Gives the event its calendar time. `at` is when the event happened, on the steady clock.
  [[nodiscard]] roles::events::Logged timestamp(const roles::events::Event& event, roles::Time at) const;
  /// Publishes and logs the event. `line` is the event in JSON. Steps come too fast for the log and the
  /// dashboard to show each one.
  void announce(const roles::events::Logged& logged, const std::string& line);

  /// Publishes the dashboard if the roster has changed or the last dashboard is getting old.
  void refresh();
  void connected();
  /// Whether a dashboard has been published. `refresh` publishes none while another aggregator may be serving
  /// the job.
  [[nodiscard]] bool has_published() const { return dashboard_.time > 0; }
  /// Shows on the dashboard that the aggregator is leaving a job that is not over.
  void suspend();

 private:
  void publish();
  void send();

  const job::Job& job_;
  roles::Topics topics_;
  channels::Mqtt& mqtt_;
  Sites sites_;
  StatusSource status_;
  roles::Dashboard dashboard_;
  std::optional<channels::Duration> quiet_until_;
  channels::Duration published_at_{};
  channels::Duration step_logged_at_{};
  channels::Duration quiet_since_ = channels::steady_time();
};

}  // namespace fedring::aggregator
