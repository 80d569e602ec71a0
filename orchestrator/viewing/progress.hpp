// Shows a job on stdout: a line for each round, and on a terminal a live overview below them.
#pragma once

#include "channels/runtime/loop.hpp"
#include "orchestrator/viewing/job_status.hpp"

namespace fedring::orchestrator {

class Progress {
 public:
  /// `job_status` must outlive this object.
  Progress(channels::Loop& loop, const JobStatus& job_status);
  Progress(Progress&&) = delete;
  ~Progress() { draw({}); }

  /// Call it when the job's status has changed.
  void update();
  /// Prints a line above the overview.
  void say(const std::string& line);

 private:
  void refresh();
  void draw(std::vector<std::string> lines);

  const JobStatus& job_status_;
  const bool live_;
  roles::Dashboard shown_;
  channels::Duration said_at_ = channels::steady_time();
  std::string reminded_;
  std::vector<std::string> drawn_;
  channels::Timer timer_;
};

}  // namespace fedring::orchestrator
