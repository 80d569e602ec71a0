#include "orchestrator/simulation/faults.hpp"

#include <array>
#include <utility>

namespace fedring::simulation {
namespace {

Duration a_while(Cluster& cluster) {
  const job::Job& job = cluster.env().job;
  return cluster.world().between({},
                                 cluster.world().one_in(2) ? job.failure_timeout / 2 : longest_fault(job));
}

/// Calls `harm` on a living trainer, if there is one.
template <class Harm>
void pick_trainer(Cluster& cluster, Harm harm) {
  const auto& living = cluster.env().trainers;
  if (living.empty()) return;
  TrainerProcess& victim =
      *std::next(living.begin(), static_cast<std::ptrdiff_t>(cluster.world().below(living.size())))->second;
  cluster.world().note("FAULT", "  on {}", victim.id().text());
  harm(victim);
}

void freeze(Cluster& cluster, const ProcessRef& process) {
  if (!process->alive || std::exchange(process->frozen, true)) return;
  cluster.env().network.note_freeze(process);
  cluster.world().after(a_while(cluster), [&world = cluster.world(), process] {
    world.note(process->name, "thaws");
    world.thaw(process);
  });
}

void block(Cluster& cluster, const std::string& one, const std::string& other) {
  const Duration time = a_while(cluster);
  cluster.world().note("FAULT", "  {} cannot reach {} for {:.2f} s", one, other.empty() ? "anyone" : other,
                       job::in_seconds(time));
  cluster.env().network.block(one, other, time);
}

std::string neighbour_of(const TrainerProcess& trainer) {
  const auto& [realm, index] = trainer.id();
  return roles::TrainerId{realm, index == 0 ? 1 : index - 1}.text();
}

void crash_trainer(Cluster& cluster) {
  pick_trainer(cluster, [](TrainerProcess& victim) { victim.die(); });
}

void restart_trainer(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) {
    victim.die();
    cluster.world().after(a_while(cluster) / 4, [&cluster, id = victim.id()] { cluster.start_trainer(id); });
  });
}

void stop_trainer(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) {
    cluster.world().after({}, victim.process(),
                          [&victim] { victim.feed(roles::Stop{"stopped by SIGTERM"}); });
  });
}

void freeze_trainer(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) { freeze(cluster, victim.process()); });
}

void duplicate_trainer(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) { cluster.start_trainer(victim.id()); });
}

void join_late(Cluster& cluster) {
  const job::Job& job = cluster.env().job;
  const std::vector<std::string> realms = job.realms();
  roles::TrainerId id{realms[cluster.world().below(realms.size())]};
  if (group_size_in(job, id.realm)) return;
  id.index = job.role_in(id.realm)->realms.at(id.realm);
  for (const TrainerProcess& other : cluster.trainers()) {
    if (other.id().realm == id.realm) id.index = std::max(id.index, other.id().index + 1);
  }
  if (id.index < job::most_in_a_realm && cluster.trainers().size() < job::most_trainers)
    cluster.start_trainer(id);
}

void slow_batch(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) { victim.user().delay_next_batch(a_while(cluster)); });
}

// Waiting out the usual half hour would take as long as a thousand other seeds.
void stuck_loop(Cluster& cluster) {
  const job::Job& job = cluster.env().job;
  if (job.stall_timeout > 10 * longest_fault(job)) return;
  pick_trainer(cluster,
               [&](TrainerProcess& victim) { victim.user().delay_next_batch(std::chrono::years(1)); });
}

// A job rightly fails after three rounds in a row without a quorum.
void nan_update(Cluster& cluster) {
  if (cluster.env().job.aggregator.quorum > 1U && ++cluster.env().poisonings > 2) return;
  pick_trainer(cluster, [](TrainerProcess& victim) { victim.user().poison(); });
}

void restart_aggregator(Cluster& cluster) {
  if (cluster.aggregator() == nullptr) return;
  cluster.aggregator()->die();
  cluster.world().after(a_while(cluster), [&cluster] { cluster.start_aggregator(); });
}

void freeze_aggregator(Cluster& cluster) {
  if (cluster.aggregator() != nullptr) freeze(cluster, cluster.aggregator()->process());
}

/// Calls `harm` on a shard worker, if there is one.
template <class Harm>
void pick_shard_worker(Cluster& cluster, Harm harm) {
  const std::size_t shards = cluster.env().job.aggregator.shards;
  ShardWorkerProcess* victim =
      shards > 1 ? cluster.shard_worker(1 + cluster.world().below(shards - 1)) : nullptr;
  if (victim == nullptr) return;
  cluster.world().note("FAULT", "  on {}", victim->process()->name);
  harm(*victim);
}

void restart_shard(Cluster& cluster) {
  pick_shard_worker(cluster, [&](ShardWorkerProcess& victim) {
    victim.die();
    cluster.world().after(a_while(cluster),
                          [&cluster, index = victim.index()] { cluster.start_shard_worker(index); });
  });
}

void freeze_shard(Cluster& cluster) {
  pick_shard_worker(cluster, [&](ShardWorkerProcess& victim) { freeze(cluster, victim.process()); });
}

void partition_shard(Cluster& cluster) {
  pick_shard_worker(cluster, [&](ShardWorkerProcess& victim) {
    block(cluster, victim.process()->name,
          cluster.world().one_in(2) ? "" : cluster.env().job.aggregator.name);
  });
}

void block_link_to_shard(Cluster& cluster) {
  pick_shard_worker(cluster, [&](ShardWorkerProcess& shard) {
    pick_trainer(cluster,
                 [&](TrainerProcess& victim) { block(cluster, victim.id().text(), shard.process()->name); });
  });
}

/// Calls `harm` on a living middle aggregator, if there is one.
template <class Harm>
void pick_middle(Cluster& cluster, Harm harm) {
  std::vector<MiddleProcess*> living;
  for (MiddleProcess& middle : cluster.middles()) {
    if (middle.process()->alive) living.push_back(&middle);
  }
  if (living.empty()) return;
  MiddleProcess& victim = *living[cluster.world().below(living.size())];
  cluster.world().note("FAULT", "  on {}", victim.process()->name);
  harm(victim);
}

void restart_middle(Cluster& cluster) {
  pick_middle(cluster, [&](MiddleProcess& victim) {
    victim.die();
    cluster.world().after(a_while(cluster), [&cluster, tier = victim.tier()] { cluster.start_middle(tier); });
  });
}

void freeze_middle(Cluster& cluster) {
  pick_middle(cluster, [&](MiddleProcess& victim) { freeze(cluster, victim.process()); });
}

void partition_middle(Cluster& cluster) {
  pick_middle(cluster, [&](MiddleProcess& victim) {
    const std::array<std::string, 3> others{"", "broker",
                                            job::Tier::above(cluster.env().job, victim.tier().id()).name()};
    block(cluster, victim.process()->name, others.at(cluster.world().below(others.size())));
  });
}

void restart_broker(Cluster& cluster) {
  cluster.env().broker.stop(cluster.world().one_in(2));
  cluster.world().after(a_while(cluster), [&cluster] { cluster.start_broker(); });
}

void freeze_broker(Cluster& cluster) { freeze(cluster, cluster.env().broker.process()); }

void partition_trainer(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) { block(cluster, victim.id().text(), ""); });
}

void partition_aggregator(Cluster& cluster) {
  block(cluster, cluster.env().job.aggregator.name, cluster.world().one_in(2) ? "" : "broker");
}

void block_link(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) {
    const std::array<std::string, 4> others{"broker", job::Tier::above(cluster.env().job, victim.id()).name(),
                                            neighbour_of(victim), neighbour_of(victim)};
    block(cluster, victim.id().text(), others.at(cluster.world().below(others.size())));
  });
}

// A process group would rightly stay out of the job for good.
void cut_ring_link(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) {
    if (victim.is_rank()) return;
    cluster.world().note("FAULT", "  {} will never reach {}", victim.id().text(), neighbour_of(victim));
    cluster.env().network.block(victim.id().text(), neighbour_of(victim), std::chrono::years(1));
  });
}

void reset_connections(Cluster& cluster) {
  pick_trainer(cluster, [&](TrainerProcess& victim) { cluster.env().network.reset(victim.id().text()); });
}

void swallow_data(Cluster& cluster) { cluster.env().network.swallow_one(); }

template <Broker::Mistreatment How>
void mistreat_messages(Cluster& cluster) {
  const Duration longest_delay = a_while(cluster) / 2;  // Compilers differ in their order of arguments.
  cluster.env().broker.mistreat(How, a_while(cluster) / 2, longest_delay);
}

constexpr std::array faults{
    Fault{"crash a trainer", crash_trainer},
    Fault{"restart a trainer", restart_trainer},
    Fault{"stop a trainer", stop_trainer},
    Fault{"freeze a trainer", freeze_trainer, true},
    Fault{"start a trainer twice", duplicate_trainer},
    Fault{"join late", join_late},
    Fault{"slow down a batch", slow_batch, true},
    Fault{"get a training loop stuck", stuck_loop},
    Fault{"put NaN in an update", nan_update},
    Fault{"restart the aggregator", restart_aggregator, true},
    Fault{"freeze the aggregator", freeze_aggregator, true},
    Fault{"restart a shard", restart_shard, true},
    Fault{"freeze a shard", freeze_shard, true},
    Fault{"cut off a shard", partition_shard, true},
    Fault{"block a link to a shard", block_link_to_shard},
    Fault{"restart a middle aggregator", restart_middle, true},
    Fault{"freeze a middle aggregator", freeze_middle, true},
    Fault{"cut off a middle aggregator", partition_middle, true},
    Fault{"restart the broker", restart_broker, true},
    Fault{"freeze the broker", freeze_broker, true},
    Fault{"cut off a trainer", partition_trainer},
    Fault{"cut off the aggregator", partition_aggregator, true},
    Fault{"block a link", block_link},
    Fault{"cut a ring's link for good", cut_ring_link},
    Fault{"reset a trainer's connections", reset_connections, true},
    Fault{"have a connection swallow its data", swallow_data, true},
    Fault{"lose messages", mistreat_messages<Broker::Mistreatment::loses>, true},
    Fault{"repeat messages", mistreat_messages<Broker::Mistreatment::repeats>, true},
    Fault{"delay and reorder messages", mistreat_messages<Broker::Mistreatment::delays>, true},
};

}  // namespace

std::span<const Fault> all_faults() { return faults; }

}  // namespace fedring::simulation
