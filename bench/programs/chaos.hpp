// Injects random faults into a drill, and brings back what it has killed or frozen.
#pragma once

#include <list>
#include <random>
#include <set>

#include "bench/programs/drill.hpp"

namespace fedring::bench {

class Chaos {
 public:
  struct Options {
    std::uint64_t seed = 1;
    std::chrono::milliseconds longest_pause{250};  ///< Between two faults.
    bool silences = false;                         ///< This needs a network namespace of the drill's own.
    std::set<std::string> never_killed;
  };

  /// `drill` must outlive this object.
  Chaos(Drill& drill, Options options)
      : drill_(drill), options_(std::move(options)), random_(options_.seed) {}

  /// Waits for a random time, and then kills or freezes a process, or silences a connection. Throws RunError
  /// if the job hangs, or if a worker ends by itself.
  void inject_fault();
  [[nodiscard]] std::uint64_t faults() const { return kills_ + freezes_ + silences_; }
  /// Lets the job recover, stops it, and checks its model. Returns a line on the faults and the model.
  std::string finish();

 private:
  struct Pending {
    std::string id;
    bool frozen;
    channels::Duration due;
  };

  void strike(const std::string& id, bool freezes);
  void revive_due();
  void pause(channels::Duration time);
  [[nodiscard]] bool is_pending(const std::string& id) const;

  Drill& drill_;
  Options options_;
  std::mt19937_64 random_;
  std::list<Pending> pending_;
  std::uint64_t kills_ = 0;
  std::uint64_t aggregator_kills_ = 0;
  std::uint64_t broker_kills_ = 0;
  std::uint64_t freezes_ = 0;
  std::uint64_t silences_ = 0;
};

}  // namespace fedring::bench
