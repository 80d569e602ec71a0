#include "orchestrator/simulation/cluster.hpp"

#include <set>

namespace fedring::simulation {

Cluster::Cluster(const job::Job& job, std::uint64_t seed, World::Transcript transcript)
    : stage_(job, seed, std::move(transcript)) {
  Checkers& checkers = stage_.checkers;
  checkers.push_back(check_joiners_never_block());
  checkers.push_back(check_one_transfer_a_round());
  checkers.push_back(check_exactly_once(job));
  checkers.push_back(check_survivors_commit(job));
  checkers.push_back(check_checkpoints_hold(job));
  checkers.push_back(check_fences(job));

  const auto soon = [this](Callback start) {
    world().after(world().between({}, std::chrono::milliseconds(100)), std::move(start));
  };
  soon([this] { start_broker(); });
  soon([this] { start_aggregator(); });
  for (std::size_t index = 1; index < job.aggregator.shards; ++index)
    soon([this, index] { start_follower(index); });
  for (const job::Tier& tier : job::Tier::middles(job)) soon([this, tier] { start_middle(tier); });
  for (const roles::TrainerId& id : job.expected_trainers()) soon([this, id] { start_trainer(id); });
}

void Cluster::start_broker() {
  if (stage_.broker.process()->alive) return;
  world().note("broker", "starts");
  stage_.broker.start();
}

void Cluster::begin_life(const AggregatorProcess::Legacy& legacy) {
  if (!done() && (aggregators_.empty() || !aggregators_.back().process()->alive))
    aggregators_.emplace_back(stage_, legacy, [this](const auto& left) { begin_life(left); });
}

FollowerProcess* Cluster::follower(std::size_t index) {
  const auto newest =
      std::ranges::find(followers_.rbegin(), followers_.rend(), index, &FollowerProcess::index);
  return newest == followers_.rend() ? nullptr : &*newest;
}

void Cluster::start_follower(std::size_t index) {
  if (follower(index) == nullptr || !follower(index)->process()->alive)
    followers_.emplace_back(stage_, index);
}

void Cluster::start_middle(const job::Tier& tier) {
  const auto runs = [&](const MiddleProcess& each) {
    return each.tier().realm() == tier.realm() && each.process()->alive;
  };
  if (std::ranges::none_of(middles_, runs))
    middles_.emplace_back(stage_, tier, [this, tier] { start_middle(tier); });
}

std::vector<roles::TrainerId> Cluster::missing_trainers() {
  std::set<roles::TrainerId> missing;
  for (const TrainerProcess& trainer : trainers_) missing.insert(trainer.id());
  for (const auto& [address, living] : stage_.trainers) missing.erase(living->id());
  return {missing.begin(), missing.end()};
}

}  // namespace fedring::simulation
