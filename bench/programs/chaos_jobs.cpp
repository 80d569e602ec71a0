// Kills and freezes the processes of running jobs at random, and then recomputes each model from its event
// log. It fails if a job hangs, a worker ends by itself, a round is missing or doubled, or a model is off.
//
// Usage: bench-chaos [--silences] [FAULTS [SEED [WORD]]]. The faults are shared among jobs of several kinds,
// or among those with the word in their names. With --silences, which needs root, some faults silence a
// connection.
#include <fmt/core.h>

#include "bench/programs/chaos.hpp"

namespace fedring::bench {
namespace {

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
      {"secure", job("weights", R"({"privacy": {"secure_aggregation": true},
               "roles": {"trainer": {"realms": {"eu": 2, "us": 2, "asia": 1, "africa": 1}}}})")},
      {"secure, streaming, 2 shards", Drill::with_own_trainer(streamed(job("weights", R"({
               "privacy": {"secure_aggregation": true},
               "roles": {"aggregator": {"shards": 2}, "trainer": {"realms": {"eu": 2, "us": 2, "asia": 1}}}})")),
                                                              "streamed", 10)},
      {"sharded sites", Drill::with_own_trainer(job("weights", R"({"roles": {"aggregator": {"quorum": 1},
               "trainer": {"process_group": true, "realms": {"eu": 2}}}})"),
                                                "sharded", 10)},
      {"a table on the rings", Drill::with_own_trainer(job("gradients", "{}"), "ring-table", 10)},
      {"a table on 2 shards",
       Drill::with_own_trainer(job("weights", R"({"roles": {"aggregator": {"shards": 2}},
               "checkpoint_every": 5, "training": {"optimizer": {"name": "sgd", "lr": 1}},
               "channels": {"ring": null, "uplink": {"sync": "gradients"}}})"),
                               "aggregator-table", 10)},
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

int run(std::vector<std::string> words) {
  std::optional<Hosts> own_network;
  if (std::erase(words, "--silences") > 0) own_network.emplace();
  const std::uint64_t faults = words.empty() ? 1000 : std::stoull(words[0]);
  std::uint64_t seed = words.size() > 1 ? std::stoull(words[1]) : 1;
  auto chosen = jobs();
  if (words.size() > 2)
    std::erase_if(chosen, [&](const auto& job) { return job.first.find(words[2]) == std::string::npos; });
  if (chosen.empty()) throw InputError("no job has that word in its name");
  for (const auto& [name, job] : chosen) {
    Drill drill(job, {.has_tls = job.contains("privacy")});
    Chaos chaos(drill, {.seed = seed++, .silences = own_network.has_value()});
    while (chaos.faults() * chosen.size() < faults) chaos.inject_fault();
    fmt::print("{}: {}\n", name, chaos.finish());
    std::fflush(stdout);
  }
  return status_done;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::bench::run({argv + 1, argv + argc}); });
}
