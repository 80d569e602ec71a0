// A worker under `fedring run` or `fedring site`, which can be started again when it crashes.
#pragma once

#include <optional>

#include "job/plan.hpp"
#include "orchestrator/run/child.hpp"

namespace fedring::orchestrator {

class Supervised {
 public:
  static constexpr int most_restarts = 3;
  /// Between SIGTERM and SIGKILL.
  static constexpr job::Duration time_to_leave = std::chrono::seconds(3);

  /// What one start adds to the worker's command and environment.
  struct Extras {
    std::vector<std::string> flags;
    std::map<std::string, std::string> environment;
  };

  /// Starts the worker, with its log in `logs`. Throws InputError if its program cannot be started.
  Supervised(const job::Worker& worker, const std::filesystem::path& logs, const Extras& extras);

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] int restarts() const { return restarts_; }
  Child& process() { return process_.value(); }
  bool ended() { return process().exit_status().has_value(); }

  /// Kills the worker first, if it still runs.
  void restart(const Extras& extras);
  /// How the worker ended, where its log is, and the end of its output. The worker must have ended.
  std::string exit_report();

 private:
  void start(const Extras& extras);

  std::string id_;
  Launch launch_;
  std::optional<Child> process_;
  int restarts_ = 0;
};

/// Gives the worker its share of the cores, as one of that many trainers. Otherwise PyTorch would start a
/// spinning thread for each core in each process, and Python would buffer its output instead of logging it.
void share_the_machine(job::Worker& worker, std::size_t trainers);

/// The end of a process's output, indented and without its routine log lines.
std::string output_tail(const Child& child);

}  // namespace fedring::orchestrator
