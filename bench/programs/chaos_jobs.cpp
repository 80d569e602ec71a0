// Kills and freezes the processes of a running job at random, and then recomputes its model from the event
// log. It fails if the job hangs, a worker ends by itself, a round is missing or doubled, or the model is
// off.
//
// Usage: bench-chaos [KILLS [SEED [WORD]]]. The kills are shared among jobs of several kinds, or among those
// with the word in their names.
#include <fmt/core.h>

#include <csignal>
#include <list>
#include <random>

#include "bench/programs/drill.hpp"

namespace fedring::bench {
namespace {

using std::chrono::milliseconds;

constexpr double failure_timeout_s = 0.5;

std::vector<std::pair<std::string, json>> jobs() {
  const auto job = [](const char* ring_sync, const char* changes) {
    json whole = Drill::job(ring_sync, 3, 500'000);
    whole["failure_timeout_s"] = failure_timeout_s;
    whole["model"]["step_ms"] = 10;
    whole.merge_patch(json::parse(changes));
    return whole;
  };
  const auto streamed = [](json whole) {
    whole["channels"]["uplink"]["streaming"] = {{"steps", 9}, {"fragments", 3}, {"delay", 2}, {"mix", 0}};
    return whole;
  };
  return {
      {"weights", job("weights", "{}")},
      // These rounds are nearly all transfers. A lost ring of one has its provisional model withdrawn.
      {"16 MB without training, unequal rings, a quorum of 1", job("weights", R"({
           "model": {"elements": 4000000, "step_ms": 0},
           "roles": {"aggregator": {"quorum": 1}, "trainer": {"realms": {"eu": 2, "us": 1, "asia": 1}}}})")},
      {"the same with int8, 2 shards and moments", job("weights", R"({
           "model": {"elements": 4000000, "step_ms": 0}, "channels": {"uplink": {"compression": "int8"}},
           "roles": {"aggregator": {"quorum": 1, "shards": 2, "optimizer": {"name": "fedavgm", "momentum": 0}},
                     "trainer": {"realms": {"eu": 2, "us": 1, "asia": 1}}}})")},
      {"gradient rings, 2 shards", job("gradients", R"({"roles": {"aggregator": {"shards": 2}}})")},
      {"two tiers, int8", job("weights", R"({
           "roles": {"region": {"kind": "aggregator", "realms": {"eu": 1, "us": 1}, "join_wait_s": 5}},
           "channels": {"uplink": {"pair": ["trainer", "region"], "compression": "int8"},
                        "global": {"pair": ["region", "aggregator"], "compression": "int8"}}})")},
      {"asynchronous, bf16, 2 shards",
       job("weights", R"({"roles": {"aggregator": {"mode": "async", "target": 1, "shards": 2}},
               "channels": {"uplink": {"compression": "bf16"}}})")},
      {"streaming", streamed(job("weights", "{}"))},
      {"streaming, gradient rings, 2 shards",
       streamed(job("gradients", R"({"roles": {"aggregator": {"shards": 2}}})"))},
      {"streaming, 16 MB, unequal rings, int8", streamed(job("weights", R"({
           "model": {"elements": 4000000, "step_ms": 0}, "channels": {"uplink": {"compression": "int8"}},
           "roles": {"aggregator": {"quorum": 1}, "trainer": {"realms": {"eu": 2, "us": 1, "asia": 1}}}})"))},
      {"steps, 2 shards", job("weights", R"({"roles": {"aggregator": {"shards": 2}}, "checkpoint_every": 5,
               "channels": {"ring": null, "uplink": {"sync": "gradients"}}})")},
      {"steps by priority, 3 shards",
       job("weights", R"({"roles": {"aggregator": {"shards": 3}}, "checkpoint_every": 5,
               "channels": {"ring": null, "uplink": {"sync": "gradients", "schedule": "priority"}}})")},
      {"steps with rings",
       job("gradients", R"({"checkpoint_every": 1, "channels": {"uplink": {"sync": "gradients"}}})")},
      {"steps with backups, 2 shards", job("weights", R"({"roles": {"aggregator": {"shards": 2, "target": 4}},
               "checkpoint_every": 5, "channels": {"ring": null, "uplink": {"sync": "gradients"}}})")}};
}

class Chaos {
 public:
  Chaos(const json& job, std::uint64_t seed) : drill_(job), random_(seed) {}

  void run(std::uint64_t kills) {
    while (kills_ < kills) {
      pause(milliseconds(random_() % 250));
      inject_fault();
      // Every so often the job has to show that it is still going.
      if (kills_ % 5 == 0) drill_.await_rounds(1, [this] { revive_due(); });
    }
    while (!pending_.empty()) pause(milliseconds(10));
    drill_.await_full_round();
    const Drill::Audit audit = drill_.stop_and_audit();
    fmt::print(
        "{} kills ({} of aggregators, {} of the broker) and {} freezes in {} rounds: the model is within "
        "{:.1e} of the log's\n",
        kills_, aggregator_kills_, broker_kills_, freezes_, audit.rounds, audit.relative_error);
  }

 private:
  void inject_fault() {
    const std::vector<std::string> ids = drill_.ids();
    const std::string& id = ids[random_() % ids.size()];
    if (std::ranges::count(pending_, id, &Pending::id) > 0) return;
    const bool freezes = random_() % 5 == 0;
    drill_.process(id).signal(freezes ? SIGSTOP : SIGKILL);
    pending_.push_back(
        {id, freezes, channels::steady_time() + milliseconds(random_() % (freezes ? 1200 : 400))});
    ++(freezes ? freezes_ : kills_);
    if (!freezes && id.find("aggregator") != std::string::npos) ++aggregator_kills_;
    if (!freezes && id == "broker") ++broker_kills_;
  }

  /// Wakes or restarts the processes that are due, and requires the others to be running.
  void revive_due() {
    std::erase_if(pending_, [this](const Pending& each) {
      if (channels::steady_time() < each.due) return false;
      each.frozen ? drill_.process(each.id).signal(SIGCONT) : drill_.start(each.id);
      return true;
    });
    for (const std::string& id : drill_.ids()) {
      if (std::ranges::count(pending_, id, &Pending::id) == 0) drill_.require_running(id);
    }
  }

  void pause(channels::Duration time) {
    const auto end = channels::steady_time() + time;
    Drill::await("a pause", [&] {
      revive_due();
      return channels::steady_time() >= end;
    });
  }

  struct Pending {
    std::string id;
    bool frozen;
    channels::Duration due;
  };

  Drill drill_;
  std::mt19937_64 random_;
  std::list<Pending> pending_;
  std::uint64_t kills_ = 0;
  std::uint64_t aggregator_kills_ = 0;
  std::uint64_t broker_kills_ = 0;
  std::uint64_t freezes_ = 0;
};

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] {
    const std::uint64_t kills = argc > 1 ? std::stoull(argv[1]) : 1000;
    std::uint64_t seed = argc > 2 ? std::stoull(argv[2]) : 1;
    auto jobs = fedring::bench::jobs();
    if (argc > 3)
      std::erase_if(jobs, [&](const auto& job) { return job.first.find(argv[3]) == std::string::npos; });
    for (const auto& [name, job] : jobs) {
      fmt::print("{}: ", name);
      fedring::bench::Chaos(job, seed++).run((kills + jobs.size() - 1) / jobs.size());
      std::fflush(stdout);
    }
    return fedring::status_done;
  });
}
