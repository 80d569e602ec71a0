// What the simulated processes of one job share.
#pragma once

#include <map>
#include <optional>

#include "orchestrator/simulation/checkers/checker.hpp"
#include "orchestrator/simulation/world/broker.hpp"
#include "orchestrator/simulation/world/disk.hpp"
#include "orchestrator/simulation/world/primitives.hpp"
#include "orchestrator/simulation/world/sliced_model.hpp"

namespace fedring::simulation {

class SimulatedShard;
class TrainerProcess;

/// With an even seed the model has an embedding table, if the job allows one.
inline job::Tensors simulated_tensors(const job::Job& job) {
  const job::TableSpec table{.on_aggregator = job.steps.has_value(), .optimizer = "sgd"};
  job::Tensors tensors{{.name = "w", .shape = {1'000'000}}};  // Large enough to be aggregated provisionally.
  job::Tensors with_table = tensors;
  with_table.push_back({.name = "rows", .shape = {1}, .kind = "table", .table = table});
  const auto allows = [&](const std::string& realm) { return !job::fault_in(with_table, job, {realm, 1}); };
  return job.seed % 2 == 0 && std::ranges::all_of(job.realms(), allows) ? with_table : tensors;
}

struct Environment {
  Environment(const job::Job& simulated, std::uint64_t seed, World::Transcript transcript)
      : job(simulated), world(seed, std::move(transcript)), network(world, job.failure_timeout) {}

  /// Calls every checker's `hook`.
  template <class Hook, class... Args>
  void check(Hook hook, const Args&... args) {
    for (const auto& checker : checkers) ((*checker).*hook)(args...);
  }

  roles::Incarnation new_incarnation() {
    return last_incarnation =
               std::max(last_incarnation.next(), {static_cast<std::uint64_t>(world.now().count())});
  }

  /// Ticks are most of a simulation's work, so they are as rare as the timeouts allow.
  [[nodiscard]] Duration tick() const { return roles::slow_tick_period(job.failure_timeout); }
  /// The scale of training and of transfers.
  [[nodiscard]] Duration pace() const {
    return std::min(
        {job.failure_timeout, job.stall_timeout, job.aggregator.deadline.value_or(Duration::max())});
  }
  Duration transfer_time() { return world.between(Duration(1), pace() / 30); }

  const job::Job& job;
  const job::Tensors tensors = simulated_tensors(job);
  const bool has_table = tensors.size() > 1;
  const roles::Topics topics{job.name};
  const SlicedModel model{job};
  tensor::Pool memory;
  World world;
  Network network;
  Broker broker{world, network};
  Checkers checkers;

  // Who listens where.
  std::map<std::string, SimulatedShard*> shards;
  std::map<std::string, TrainerProcess*> trainers;
  ProcessRef nobody = std::make_shared<Process>(Process{"nobody", false});

  // The aggregator's disk: the checkpoint that counts, its parts by shard, and the files that are being
  // written.
  struct Part {
    tensor::Buffer slices;
    std::uint64_t bits = 0;
  };
  using Parts = std::map<std::size_t, Part>;
  std::optional<roles::aggregator::Progress> checkpoint;
  Parts saved_parts;
  job::Spending spent;
  std::map<std::pair<roles::Incarnation, roles::Round>, Parts> drafts;

  std::map<roles::TrainerId, SimulatedDisk> disks;
  SimulatedCredentials credentials;
  std::map<roles::TrainerId, SimulatedReleases> releases;  ///< Each trainer has a disk of its own.
  SimulatedReleases aggregator_releases;
  SimulatedPrimitives primitives;

  roles::Incarnation last_incarnation;
  /// Counts the machines' actions apart from heartbeats. Faults are timed by this count, so that they fall
  /// inside the short phases of a round as often as inside the long ones.
  std::uint64_t actions = 0;
  int poisonings = 0;
};

}  // namespace fedring::simulation
