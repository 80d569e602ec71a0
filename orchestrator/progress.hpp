// Shows a job's dashboard on stdout: a line for each round, and on a terminal a live footer below them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "channels/mqtt.hpp"
#include "job/job.hpp"
#include "roles/dashboard.hpp"

namespace fedring::orchestrator {

class Progress {
 public:
  struct Handlers {
    channels::Callback subscribed;
    channels::Callback changed;
  };

  /// An aggregator that started before `since`, in seconds of the calendar, is passed over.
  Progress(channels::Loop& loop, const job::Job& job, const channels::Network& network, double since,
           Handlers handlers);
  Progress(Progress&&) = delete;
  ~Progress() { draw({}); }

  [[nodiscard]] const std::optional<roles::Dashboard>& dashboard() const { return dashboard_; }
  /// Prints a line above the footer.
  void say(const std::string& line);

 private:
  void update(roles::Dashboard dashboard);
  void refresh();
  [[nodiscard]] std::string waiting_line() const;
  [[nodiscard]] std::vector<std::string> footer() const;
  void draw(const std::vector<std::string>& lines);

  const bool live_;
  std::optional<roles::Dashboard> dashboard_;
  channels::Duration heard_at_ = channels::steady_time();
  channels::Duration said_at_ = heard_at_;
  std::string reminded_;
  std::vector<std::string> drawn_;
  channels::Timer timer_;
  channels::Mqtt mqtt_;
};

/// "40 s", "3 min" or "1.5 h".
std::string time_text(double seconds);

}  // namespace fedring::orchestrator
