#include "orchestrator/simulation/cluster.hpp"

#include <set>

namespace fedring::simulation {

Cluster::Cluster(const job::Job& job, std::uint64_t seed, World::Transcript transcript)
    : env_(job, seed, std::move(transcript)) {
  Checkers& checkers = env_.checkers;
  checkers.push_back(check_joiners_never_block());
  checkers.push_back(check_one_transfer_a_round());
  checkers.push_back(check_exactly_once(job));
  checkers.push_back(check_survivors_commit(job));
  checkers.push_back(check_checkpoints_hold(job));
  checkers.push_back(check_best_model());
  checkers.push_back(check_fences(job));
  checkers.push_back(check_secrecy(job));
  checkers.push_back(check_privacy(job));

  const auto soon = [this](Callback start) {
    world().after(world().between({}, std::chrono::milliseconds(100)), std::move(start));
  };
  soon([this] { start_broker(); });
  soon([this] { start_aggregator(); });
  for (std::size_t index = 1; index < job.aggregator.shards; ++index)
    soon([this, index] { start_shard_worker(index); });
  for (const job::Tier& tier : job::Tier::middles(job)) soon([this, tier] { start_middle(tier); });
  for (const roles::TrainerId& id : job.expected_trainers()) {
    if (id.index == 0 || !group_size_in(job, id.realm)) soon([this, id] { start_trainer(id); });
  }
}

void Cluster::start_broker() {
  if (env_.broker.process()->alive) return;
  world().note("broker", "starts");
  env_.broker.start();
}

void Cluster::start_incarnation(const AggregatorProcess::RestartState& restart_state) {
  if (!done() && (aggregators_.empty() || !aggregators_.back().process()->alive))
    aggregators_.emplace_back(env_, restart_state, [this](const auto& left) { start_incarnation(left); });
}

ShardWorkerProcess* Cluster::shard_worker(std::size_t index) {
  const auto newest =
      std::ranges::find(shard_workers_.rbegin(), shard_workers_.rend(), index, &ShardWorkerProcess::index);
  return newest == shard_workers_.rend() ? nullptr : &*newest;
}

void Cluster::start_shard_worker(std::size_t index) {
  if (shard_worker(index) == nullptr || !shard_worker(index)->process()->alive)
    shard_workers_.emplace_back(env_, index);
}

void Cluster::start_middle(const job::Tier& tier) {
  const auto runs = [&](const MiddleProcess& each) {
    return each.tier().realm() == tier.realm() && each.process()->alive;
  };
  if (std::ranges::none_of(middles_, runs))
    middles_.emplace_back(env_, tier, [this, tier] { start_middle(tier); });
}

void Cluster::start_trainer(const roles::TrainerId& id) {
  const std::optional<std::uint64_t> size = group_size_in(env_.job, id.realm);
  if (!size) return void(trainers_.emplace_back(env_, id, nullptr));
  SimulatedGroup& group = groups_.emplace_back(env_, *size);
  for (roles::TrainerId rank{id.realm, 0}; rank.index < *size; ++rank.index)
    trainers_.emplace_back(env_, rank, &group);
}

std::vector<roles::TrainerId> Cluster::missing_trainers() {
  std::set<roles::TrainerId> missing;
  for (const TrainerProcess& trainer : trainers_) missing.insert(trainer.id());
  for (const auto& [address, living] : env_.trainers) missing.erase(living->id());
  return {missing.begin(), missing.end()};
}

}  // namespace fedring::simulation
