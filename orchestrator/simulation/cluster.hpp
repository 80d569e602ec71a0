// All the processes of a simulated job, the dead ones too.
#pragma once

#include <list>

#include "orchestrator/simulation/processes/middle_process.hpp"
#include "orchestrator/simulation/processes/shard_worker_process.hpp"
#include "orchestrator/simulation/processes/trainer_process.hpp"

namespace fedring::simulation {

class Cluster {
 public:
  /// Has the broker, the aggregators and the expected trainers start soon, in any order.
  Cluster(const job::Job& job, std::uint64_t seed, World::Transcript transcript);

  Environment& env() { return env_; }
  World& world() { return env_.world; }

  /// The newest incarnation, or null before the first.
  AggregatorProcess* aggregator() { return aggregators_.empty() ? nullptr : &aggregators_.back(); }
  [[nodiscard]] const std::list<AggregatorProcess>& aggregators() const { return aggregators_; }
  /// The newest incarnation of a shard worker, or null before the first.
  ShardWorkerProcess* shard_worker(std::size_t index);
  [[nodiscard]] const std::list<ShardWorkerProcess>& shard_workers() const { return shard_workers_; }
  std::list<MiddleProcess>& middles() { return middles_; }
  std::list<TrainerProcess>& trainers() { return trainers_; }

  /// Each of these four does nothing if that process is running.
  void start_broker();
  void start_aggregator() { start_incarnation({{env_.new_incarnation().value}}); }
  void start_shard_worker(std::size_t index);
  void start_middle(const job::Tier& tier);
  /// Starts a trainer even if a running one has the same id. A rank is started with its whole process group.
  void start_trainer(const roles::TrainerId& id);
  /// The ids of all trainers so far that have no living process.
  std::vector<roles::TrainerId> missing_trainers();

  [[nodiscard]] bool done() const {
    return !aggregators_.empty() && aggregators_.back().exit() &&
           aggregators_.back().exit()->outcome == roles::Exit::Outcome::done;
  }

 private:
  void start_incarnation(const AggregatorProcess::RestartState& restart_state);

  Environment env_;
  std::list<AggregatorProcess> aggregators_;
  std::list<ShardWorkerProcess> shard_workers_;
  std::list<MiddleProcess> middles_;
  std::list<SimulatedGroup> groups_;
  std::list<TrainerProcess> trainers_;
};

}  // namespace fedring::simulation
