#include "orchestrator/simulation/command.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/simulation/simulation.hpp"

namespace fedring::orchestrator {

void simulate_many(const job::Job& job, std::uint64_t seeds) {
  std::atomic<std::uint64_t> next = 1;
  std::mutex mutex;
  std::map<std::uint64_t, std::string> violations;
  std::uint64_t faults = 0;
  std::uint64_t comparisons = 0;
  double hours = 0;
  {
    std::vector<std::jthread> threads(std::max(1U, std::thread::hardware_concurrency()));
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (std::uint64_t seed = next++; seed <= seeds; seed = next++) {
          const simulation::Outcome outcome = simulation::simulate(job, seed);
          const std::scoped_lock lock(mutex);
          faults += outcome.faults;
          comparisons += outcome.compared_bits ? 1 : 0;
          hours += job::in_seconds(outcome.virtual_time) / 3600;
          if (outcome.violation) violations[seed] = *outcome.violation;
          if (!violations.empty()) return;
        }
      });
    }
  }
  if (!violations.empty()) {
    const auto& [seed, violation] = *violations.begin();
    throw RunError(
        fmt::format("seed {0}: {1}\nFor its transcript, run this again with --seed {0}", seed, violation));
  }
  fmt::print(
      "job {} kept every promise in {}: {} in {:.1f} virtual hours; {} compared bit for bit with an "
      "undisturbed one\n",
      job.name, counted(seeds, "seed"), counted(faults, "fault"), hours, counted(comparisons, "run"));
}

void replay(const job::Job& job, std::uint64_t seed) {
  const auto outcome =
      simulation::simulate(job, seed, [](const std::string& line) { fmt::print("{}\n", line); });
  std::fflush(stdout);
  if (outcome.violation) throw RunError(fmt::format("seed {}: {}", seed, *outcome.violation));
  fmt::print("seed {} kept every promise\n", seed);
}

}  // namespace fedring::orchestrator
