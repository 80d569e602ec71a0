// A worker under `fedring run`, which can be started again when it crashes.
#pragma once

#include <optional>

#include "job/plan.hpp"
#include "orchestrator/run/child.hpp"

namespace fedring::orchestrator {

class Supervised {
 public:
  static constexpr int most_restarts = 3;

  /// Starts it, with its log in `logs`, and `extra_flags` for this start alone. Throws InputError if its
  /// program cannot be started.
  Supervised(const job::Worker& worker, const std::filesystem::path& logs,
             const std::vector<std::string>& extra_flags);

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] int restarts() const { return restarts_; }
  Child& process() { return process_.value(); }
  bool ended() { return process().ending().has_value(); }

  void restart(const std::vector<std::string>& extra_flags);
  /// How it ended, the end of its output and where the rest is.
  std::string obituary();

 private:
  void start(const std::vector<std::string>& extra_flags);

  std::string id_;
  Launch launch_;
  std::optional<Child> process_;
  int restarts_ = 0;
};

/// The end of a process's output, indented and without its routine log lines.
std::string last_words(const Child& child);

}  // namespace fedring::orchestrator
