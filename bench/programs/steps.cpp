// Steps on parameter servers: what priority, backup workers and shards gain, and what slicing costs. Each
// worker has a shaped link of its own, which takes the privilege to make network namespaces.
//
// Usage: bench-steps [priority] [sweep] [backups] [shards] [slicing]. By default it runs them all.
#include <fmt/core.h>

#include <algorithm>

#include "bench/programs/drill.hpp"
#include "bench/programs/hosts.hpp"
#include "bench/programs/layers.hpp"

namespace fedring::bench {
namespace {

constexpr double compute_s = 0.6;
constexpr double least_gain = 1.66;
constexpr double most_over_best = 1.2;
const char* const whole_tensors =
    R"({"channels": {"uplink": {"schedule": "fifo", "slice_bytes": 1099511627776}}})";

struct Workload {
  std::string model;
  std::uint64_t shrink = 1;
  double compute_s = 0;

  [[nodiscard]] std::vector<Layer> layers() const { return layers_of(model, shrink, compute_s); }
  /// The rate at which sending the model one way takes as long as computing a step.
  [[nodiscard]] double balanced_rate() const { return bytes_of(layers()) / compute_s; }
};

struct Trial {
  Workload workload;
  int workers = 4;
  std::string changes = "{}";
  double bytes_per_s = 0;  // The rate of each worker's link. With 0, everything is on loopback.
  bool shaped_shards = false;
  int slowness = 1;
  std::uint64_t steps = 12;
};

json job_for(const Trial& trial) {
  json job = json::parse(R"({
    "version": 1, "name": "steps", "rounds": 1000000, "checkpoint_every": 1000000, "roles": {"aggregator": {}},
    "channels": {"uplink": {"pair": ["trainer", "aggregator"], "sync": "gradients"}},
    "training": {"optimizer": {"name": "sgd", "lr": 1}}})");
  job["roles"]["trainer"] = {
      {"realms", {{"site", trial.workers}}},
      {"command",
       {Drill::programs() / "bench-sleeper", trial.workload.model, std::to_string(trial.workload.shrink),
        std::to_string(trial.workload.compute_s), std::to_string(trial.slowness)}}};
  job.merge_patch(json::parse(trial.changes));
  return job;
}

double step_time(const Trial& trial) {
  std::optional<Hosts> hosts;
  Drill::Placement placement;
  if (trial.bytes_per_s > 0) {
    hosts.emplace();
    placement = {job::Address{Hosts::hub, 1883}, [&](job::Worker& worker) {
                   const bool is_shard = worker.kind == job::Worker::Kind::aggregator;
                   if (is_shard && !trial.shaped_shards) {
                     worker.command.insert(worker.command.end(),
                                           {"--listen", fmt::format("{}:0", Hosts::hub)});
                     return;
                   }
                   const Hosts::Host host = hosts.value().add({trial.bytes_per_s});
                   if (is_shard)
                     worker.command.insert(worker.command.end(), {"--listen", host.address + ":0"});
                   worker.command = host.inside(worker.command);
                 }};
  }
  Drill drill(job_for(trial), placement);
  const auto require_all = [&] {
    for (const std::string& id : drill.ids()) drill.require_running(id);
  };
  const json first = drill.await_rounds(2, require_all);
  const json last = drill.await_rounds(trial.steps, require_all);
  const auto gained = [&](const char* key) { return last[key].get<double>() - first[key].get<double>(); };
  return gained("time") / gained("round");
}

/// False if priority misses its targets, which are for VGG-19 at the balanced rate.
bool compare_schedules(const Workload& workload, const std::vector<double>& multiples) {
  fmt::print("{} at 1/{} of its size ({:.1f} MB), {} s of compute, 4 workers\n", workload.model,
             workload.shrink, bytes_of(workload.layers()) / 1e6, workload.compute_s);
  fmt::print("  Mbit/s  best ms  priority  whole, fifo  sliced, fifo  priority/best  gain over whole\n");
  bool holds = true;
  for (const double multiple : multiples) {
    const double rate = multiple * workload.balanced_rate();
    const auto time_with = [&](const char* changes) {
      return step_time(
          {.workload = workload, .changes = changes, .bytes_per_s = rate, .steps = multiple < 1 ? 4U : 12U});
    };
    const double best = best_step_s(workload.layers(), rate);
    const double priority = time_with("{}");
    const double whole = time_with(whole_tensors);
    const double sliced = time_with(R"({"channels": {"uplink": {"schedule": "fifo"}}})");
    fmt::print("  {:6.0f}  {:7.0f}  {:8.0f}  {:11.0f}  {:12.0f}  {:13.2f}  {:15.2f}\n", 8e-6 * rate,
               1e3 * best, 1e3 * priority, 1e3 * whole, 1e3 * sliced, priority / best, whole / priority);
    std::fflush(stdout);
    if (multiple == 1) holds = whole >= least_gain * priority && priority <= most_over_best * best;
  }
  return holds;
}

void measure_backups(const Workload& workload) {
  const auto time_with = [&](const char* changes, int slowness, std::uint64_t steps) {
    return step_time({workload, 5, changes, workload.balanced_rate(), false, slowness, steps});
  };
  const char* const backup = R"({"roles": {"aggregator": {"target": 4}}})";
  const double calm = time_with(backup, 1, 12);
  const double disturbed = time_with(backup, 10, 12);
  fmt::print(
      "5 workers, target 4: {:.0f} ms a step, and {:.0f} ms with one 10 times slower: {:.0f}% of the rate\n",
      1e3 * calm, 1e3 * disturbed, 100 * calm / disturbed);
  fmt::print("  with no backup, by priority: {:.0f} ms, and {:.0f} ms\n", 1e3 * time_with("{}", 1, 12),
             1e3 * time_with("{}", 10, 2));
}

void measure_shards(const Workload& workload) {
  const auto time_with = [&](const char* changes) {
    return step_time({workload, 4, changes, workload.balanced_rate(), true, 1, 5});
  };
  const double one = time_with("{}");
  const double two = time_with(R"({"roles": {"aggregator": {"shards": 2}}})");
  fmt::print(
      "each shard on a link like a worker's: {:.0f} ms a step with one, {:.0f} ms with two: {:.2f} times as "
      "fast\n",
      1e3 * one, 1e3 * two, one / two);
}

// A machine's speed drifts, so sliced and whole runs take turns.
void measure_slicing() {
  constexpr std::size_t turns = 5;
  std::vector<double> sliced;
  std::vector<double> whole;
  for (std::size_t turn = 0; turn < turns; ++turn) {
    sliced.push_back(step_time({{"embedding"}, 2}));
    whole.push_back(step_time({{"embedding"}, 2, whole_tensors}));
  }
  std::ranges::sort(sliced);
  std::ranges::sort(whole);
  fmt::print(
      "30,000 x 1,000 on loopback, 2 workers: {:.0f} ms a step sliced ({:.0f} to {:.0f}), {:.0f} ms whole "
      "({:.0f} to {:.0f}): {:.2f} times the time\n",
      1e3 * sliced[turns / 2], 1e3 * sliced.front(), 1e3 * sliced.back(), 1e3 * whole[turns / 2],
      1e3 * whole.front(), 1e3 * whole.back(), sliced[turns / 2] / whole[turns / 2]);
}

int run(const std::vector<std::string>& parts) {
  const auto wanted = [&](const char* part) { return parts.empty() || std::ranges::count(parts, part) > 0; };
  const Workload vgg{"vgg19", 32, compute_s};
  bool holds = true;
  if (wanted("priority") || wanted("sweep")) {
    const auto multiples = wanted("sweep") ? std::vector{0.25, 0.5, 1.0, 2.0, 4.0} : std::vector{1.0};
    holds = compare_schedules(vgg, multiples);
    compare_schedules({"resnet50", 6, compute_s}, multiples);
  }
  if (wanted("backups")) measure_backups(vgg);
  if (wanted("shards")) measure_shards(vgg);
  if (wanted("slicing")) measure_slicing();
  return holds ? status_done : status_failed;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::bench::run({argv + 1, argv + argc}); });
}
