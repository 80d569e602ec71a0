// The simulator's clock: a queue of callbacks in virtual time, and a seeded random generator. One thread runs
// a world, and the run depends only on the seed.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "roles/protocol/basics.hpp"

namespace fedring::simulation {

using roles::Duration;
using roles::Time;
using Callback = std::function<void()>;

/// A checker throws this when a guarantee is broken, which ends the simulation.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One incarnation of a process.
struct Process {
  std::string name;  ///< The same in all its incarnations.
  bool alive = true;
  bool frozen = false;
  std::vector<Callback> backlog;  ///< The callbacks that fell due while the process was frozen.
};
using ProcessRef = std::shared_ptr<Process>;

class World {
 public:
  using Transcript = std::function<void(const std::string&)>;

  World(std::uint64_t seed, Transcript transcript) : engine_(seed), transcript_(std::move(transcript)) {}

  [[nodiscard]] Time now() const { return now_; }
  void after(Duration delay, Callback callback);
  /// The callback waits while the process is frozen, and is dropped if the process dies.
  void after(Duration delay, const ProcessRef& process, Callback callback);
  void thaw(const ProcessRef& process);
  /// Runs the next callback. There must be one.
  void step();

  /// From 0 to `limit` - 1.
  std::uint64_t below(std::uint64_t limit) { return engine_() % limit; }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  Duration between(Duration low, Duration high) { return low + Duration(below((high - low).count() + 1)); }

  [[nodiscard]] bool transcribes() const { return static_cast<bool>(transcript_); }
  template <class... Args>
  void note(const std::string& who, fmt::format_string<Args...> format, Args&&... args) {
    if (!transcribes()) return;
    transcript_(fmt::format("{:10.4f}  {:<11} {}", job::in_seconds(now_), who,
                            fmt::format(format, std::forward<Args>(args)...)));
  }

 private:
  struct Scheduled {
    Time time;
    std::uint64_t order;
    ProcessRef process;
    Callback callback;
  };

  std::mt19937_64 engine_;
  Transcript transcript_;
  Time now_ = std::chrono::seconds(1);
  std::uint64_t order_ = 0;
  std::vector<Scheduled> queue_;  // A heap, with the earliest on top.
};

}  // namespace fedring::simulation
