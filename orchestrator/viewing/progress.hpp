// Shows a job on stdout: a line for each round, and on a terminal a live overview below them.
#pragma once

#include "channels/runtime/loop.hpp"
#include "orchestrator/viewing/picture.hpp"

namespace fedring::orchestrator {

class Progress {
 public:
  /// The picture must outlive it.
  Progress(channels::Loop& loop, const Picture& picture);
  Progress(Progress&&) = delete;
  ~Progress() { draw({}); }

  /// The picture has changed.
  void update();
  /// Prints a line above the overview.
  void say(const std::string& line);

 private:
  void refresh();
  void draw(std::vector<std::string> lines);

  const Picture& picture_;
  const bool live_;
  roles::Dashboard shown_;
  channels::Duration said_at_ = channels::steady_time();
  std::string reminded_;
  std::vector<std::string> drawn_;
  channels::Timer timer_;
};

}  // namespace fedring::orchestrator
