// Times how much each kind of failure adds to a round, and watches memory and descriptors over 2,000 rounds.
// Exits with status 1 if a figure passes its target.
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "bench/programs/drill.hpp"

namespace fedring::bench {
namespace {

constexpr int repeats = 3;
constexpr double failure_timeout_s = 2;
constexpr std::uint64_t elements = 250'000;

/// The longest gap between rounds around a fault, less a usual round.
double cost_of(Drill& drill, const std::string& victim, int signal, bool restart_at_once) {
  json round = drill.await_full_round();
  const double usual = round["seconds"];
  std::string id = victim;
  if (victim == "committer" || victim == "member") {
    const json& commit = round["commits"][0];
    const bool first_commits = commit["trainers"][0] == commit["committer"];
    id = victim == "committer" ? commit["committer"] : commit["trainers"][first_commits ? 1 : 0];
  }
  drill.process(id).signal(signal);
  if (restart_at_once) drill.start(id);
  double longest = 0;
  for (int i = 0; i < 4; ++i) {
    const double before = round["time"];
    round = drill.await_rounds(1);
    longest = std::max(longest, round["time"].get<double>() - before);
  }
  if (signal == SIGSTOP) drill.process(id).signal(SIGCONT);
  if (signal != SIGSTOP && !restart_at_once) drill.start(id);
  return std::max(0.0, longest - usual);
}

bool time_recoveries(const std::string& sync) {
  struct Case {
    const char* victim;
    const char* fate;
    int signal;
    bool restart_at_once;
    double target;
  };
  json job = Drill::job(sync, 3, elements);
  job["failure_timeout_s"] = failure_timeout_s;
  job["model"]["step_ms"] = 20;
  Drill drill(job);
  bool met = true;
  for (const Case& each : {Case{"member", "gets SIGTERM", SIGTERM, false, 1},
                           {"member", "is killed", SIGKILL, false, 1},
                           {"committer", "is killed", SIGKILL, false, 1},
                           {"member", "freezes", SIGSTOP, false, failure_timeout_s + 1},
                           {"committer", "freezes", SIGSTOP, false, failure_timeout_s + 1},
                           {"aggregator", "is killed and restarted", SIGKILL, true, 1},
                           {"broker", "is killed and restarted", SIGKILL, true, 1}}) {
    double worst = 0;
    for (int i = 0; i < repeats; ++i)
      worst = std::max(worst, cost_of(drill, each.victim, each.signal, each.restart_at_once));
    fmt::print("{:<10}{:<38}{:5.2f} s at worst (target {} s)\n", sync,
               fmt::format("the {} {}", each.victim, each.fate), worst, each.target);
    met = met && worst <= each.target;
  }
  drill.stop_and_audit();
  return met;
}

struct Footprint {
  double megabytes = 0;
  std::ptrdiff_t descriptors = 0;
};

/// The descriptors are the minimum of several samples, so that files which a round opens briefly do not
/// count.
Footprint footprint_of(pid_t pid) {
  const std::filesystem::path folder = fmt::format("/proc/{}", pid);
  Footprint footprint{.descriptors = PTRDIFF_MAX};
  std::uint64_t pages = 0;
  std::ifstream(folder / "statm") >> pages >> pages;
  footprint.megabytes = static_cast<double>(pages * ::sysconf(_SC_PAGESIZE)) / 1e6;
  int samples = 0;
  Drill::await("a sample", [&] {
    footprint.descriptors = std::min(footprint.descriptors,
                                     std::distance(std::filesystem::directory_iterator(folder / "fd"), {}));
    return ++samples == 20;
  });
  return footprint;
}

bool stays_flat(const std::string& sync) {
  Drill drill(Drill::job(sync, 2, elements));
  drill.await_rounds(200);
  std::map<std::string, Footprint> before;
  for (const char* id : {"aggregator", "eu/0", "eu/1"}) before[id] = footprint_of(drill.process(id).pid());
  drill.await_rounds(2000);
  bool flat = true;
  for (const auto& [id, was] : before) {
    const Footprint is = footprint_of(drill.process(id).pid());
    fmt::print("{:<10}{:<12}over 2,000 rounds: {:.1f} to {:.1f} MB, {} to {} descriptors\n", sync, id,
               was.megabytes, is.megabytes, was.descriptors, is.descriptors);
    // A pool may still meet its busiest moment, and gain a buffer.
    flat = flat && is.megabytes <= was.megabytes + 1.5 * elements * sizeof(float) / 1e6 &&
           is.descriptors == was.descriptors;
  }
  return flat;
}

}  // namespace
}  // namespace fedring::bench

int main() {
  return fedring::exit_status_of([] {
    bool met = true;
    for (const char* sync : {"weights", "gradients"}) met = fedring::bench::time_recoveries(sync) && met;
    for (const char* sync : {"weights", "gradients"}) met = fedring::bench::stays_flat(sync) && met;
    return met ? fedring::status_done : fedring::status_failed;
  });
}
