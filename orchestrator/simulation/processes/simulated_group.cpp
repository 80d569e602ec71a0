#include "orchestrator/simulation/processes/simulated_group.hpp"

#include <utility>

namespace fedring::simulation {

std::optional<std::uint64_t> group_size_in(const job::Job& job, const std::string& realm) {
  const job::TrainerRole* role = job.role_in(realm);
  if (role == nullptr || !role->process_group || role->realms.at(realm) < 2) return std::nullopt;
  return role->realms.at(realm);
}

SimulatedGroup::SimulatedGroup(Environment& env, std::uint64_t size)
    : env_(env),
      identity_{.id = env.new_incarnation(),
                .size = size,
                .syncs_gradients = !env.has_table,
                .is_sharded = !env.has_table && env.job.seed % 3 != 0} {}

void SimulatedGroup::add_rank(ProcessRef process, roles::trainer::Feed feed) {
  ranks_.push_back({std::move(process), std::move(feed)});
}

void SimulatedGroup::meet(std::uint64_t rank, const roles::trainer::RoundHandoff& rounds, Callback next) {
  ranks_.at(rank).rounds = &rounds;
  ranks_.at(rank).next = std::move(next);
  go_on_if_agreed();
}

void SimulatedGroup::go_on_if_agreed() {
  for (const Rank& rank : ranks_) {
    if (!rank.process->alive || !rank.next || !rank.rounds->waiting()) return;
    if (rank.rounds->waiting().value().base_version != ranks_.front().rounds->waiting().value().base_version)
      return;
    if (rank.process->frozen) return env_.world.after({}, rank.process, [this] { go_on_if_agreed(); });
  }
  std::vector<Callback> all;
  all.reserve(ranks_.size());
  for (Rank& rank : ranks_) all.push_back(std::exchange(rank.next, nullptr));
  for (const Callback& next : all) next();
}

void SimulatedGroup::lose(const roles::TrainerId& rank) {
  for (const Rank& other : ranks_) {
    env_.world.after(env_.transfer_time(), other.process, [feed = other.feed, rank] {
      feed(roles::trainer::GroupBroke{rank.text() + " has ended"});
    });
  }
}

}  // namespace fedring::simulation
