#include "orchestrator/simulation/simulation.hpp"

#include <set>

#include "diagnostics/wording.hpp"
#include "orchestrator/simulation/faults.hpp"

namespace fedring::simulation {
namespace {

constexpr std::uint64_t most_faults = 8;
constexpr std::uint64_t actions_in_a_round = 12;  // For each trainer, roughly.

class FaultSchedule {
 public:
  // Each seed has only a few kinds of fault. Drawing from all of them each time would rarely repeat one.
  FaultSchedule(Cluster& cluster, bool no_faults)
      : cluster_(cluster), left_(no_faults ? 0 : cluster.world().below(most_faults + 1)) {
    World& world = cluster.world();
    for (std::uint64_t kinds = 1 + world.below(4); kinds > 0; --kinds)
      kinds_.push_back(&all_faults()[world.below(all_faults().size())]);
    const job::Job& job = cluster.env().job;
    spacing_ = 2 * actions_in_a_round * job.expected_trainers().size() * job.rounds * (job.fragments() + 1) /
               (left_ + 1);
    plan_next();
  }

  [[nodiscard]] std::uint64_t struck() const { return struck_; }
  [[nodiscard]] bool keeps_bits() const { return keeps_bits_; }
  /// The time after which no fault is in effect.
  [[nodiscard]] Time faults_end() const {
    return left_ > 0 ? Time::max() : last_strike_ + longest_fault(cluster_.env().job);
  }

  void strike_if_due() {
    World& world = cluster_.world();
    // A job that is down makes no actions, so time alone brings the next fault too.
    if (left_ == 0 || (cluster_.env().actions < next_at_ &&
                       world.now() < last_strike_ + 2 * longest_fault(cluster_.env().job)))
      return;
    const Fault& fault = *kinds_[world.below(kinds_.size())];
    world.note("FAULT", "{}", fault.name);
    cluster_.env().check(&Checker::fault_strikes);
    fault.strike(cluster_);
    keeps_bits_ = keeps_bits_ && fault.keeps_bits;
    --left_;
    ++struck_;
    plan_next();
  }

 private:
  // Half of the faults strike while the job is still recovering from the one before.
  void plan_next() {
    World& world = cluster_.world();
    last_strike_ = world.now();
    next_at_ = cluster_.env().actions + world.below(struck_ > 0 && world.one_in(2) ? 30 : spacing_ + 1);
  }

  Cluster& cluster_;
  std::uint64_t left_;
  std::vector<const Fault*> kinds_;
  std::uint64_t spacing_ = 0;
  std::uint64_t next_at_ = 0;
  Time last_strike_{};
  std::uint64_t struck_ = 0;
  bool keeps_bits_ = true;
};

/// Whether the living trainers can give that aggregator its quorum.
bool has_quorum(Cluster& cluster, const job::Tier& tier) {
  std::set<roles::RingId> rings;
  for (const auto& [address, trainer] : cluster.env().trainers) {
    if (tier.serves(trainer->id())) rings.insert(roles::RingId::of(trainer->id(), tier.job()));
  }
  std::vector<job::Tier> below = job::Tier::middles(tier.job());
  std::erase_if(below,
                [&](const job::Tier& each) { return !tier.serves(each.id()) || !has_quorum(cluster, each); });
  return rings.size() + below.size() >= tier.quorum();
}

/// Crashed trainers are restarted only if the job has no quorum without them.
void revive_if_needed(Cluster& cluster) {
  if (has_quorum(cluster, job::Tier(cluster.env().job))) return;
  while (!cluster.missing_trainers().empty()) cluster.start_trainer(cluster.missing_trainers().front());
}

/// The time for every wait that the job can make. It is generous, because it only has to tell a hang from
/// slowness.
Duration time_to_finish(const job::Job& job) {
  const Duration stalls = std::min(job.stall_timeout, 10 * longest_fault(job));
  Duration gathering = job.aggregator.join_wait;
  for (const job::AggregatorRole& role : job.middles)
    gathering += static_cast<int>(role.realms.size()) * role.join_wait;
  return gathering + 50 * longest_fault(job) + static_cast<int>(most_faults) * stalls;
}

void run_to_the_end(Cluster& cluster, FaultSchedule& schedule) {
  World& world = cluster.world();
  const job::Job& job = cluster.env().job;
  const Duration patience = time_to_finish(job);
  for (Time next_look{}; !cluster.done(); world.step()) {
    schedule.strike_if_due();
    if (world.now() < next_look) continue;
    next_look = world.now() + job.failure_timeout;
    const AggregatorProcess* aggregator = cluster.aggregator();
    if (aggregator == nullptr) continue;
    if (aggregator->exit()) throw Violation("the aggregator failed: " + aggregator->exit().value().cause);
    for (const ShardWorkerProcess& shard_worker : cluster.shard_workers()) {
      if (const auto& exit = shard_worker.exit())
        throw Violation("a shard ended before the job: " + exit->cause);
    }
    for (const MiddleProcess& middle : cluster.middles()) {
      if (const auto& exit = middle.exit(); exit && exit->outcome != roles::Exit::Outcome::done)
        throw Violation("a middle aggregator failed: " + exit->cause);
    }
    revive_if_needed(cluster);
    if (world.now() - patience > schedule.faults_end()) {
      throw Violation("the job hangs, waiting for " + listing(aggregator->roster().waiting_for));
    }
  }
  for (const TrainerProcess& trainer : cluster.trainers()) {
    const auto& exit = trainer.exit();
    if (!exit || exit->outcome == roles::Exit::Outcome::done ||
        exit->outcome == roles::Exit::Outcome::stopped)
      continue;
    const auto says = [&](const char* words) { return exit->cause.find(words) != std::string::npos; };
    require(
        says("newer process") || says("was replaced") || says("stall_timeout_s") || says("has lost a rank"),
        "{} failed: {}", trainer.id().text(), exit->cause);
  }
}

std::uint64_t undisturbed_bits(job::Job job, std::uint64_t seed) {
  job.aggregator.join_wait = std::chrono::minutes(1);  // Every trainer is in round 1.
  for (job::AggregatorRole& role : job.middles) role.join_wait = job.aggregator.join_wait;
  Cluster cluster(job, seed, {});
  FaultSchedule no_faults(cluster, true);
  run_to_the_end(cluster, no_faults);
  return cluster.env().checkpoint.value().digests.model;
}

/// Whether every round had all the expected trainers and no others.
bool had_the_same_views(Cluster& cluster, const FaultSchedule& schedule) {
  const job::Job& job = cluster.env().job;
  const auto waits_for_all = [](const job::AggregatorRole& role) {
    return !role.target && !role.deadline && !role.select;
  };
  const bool has_budget =
      job.privacy.site_dp && job.privacy.site_dp->max_epsilon;  // A crash may use some of it up.
  return schedule.keeps_bits() && !has_budget && waits_for_all(job.aggregator) &&
         std::ranges::all_of(job.middles, waits_for_all) &&
         std::ranges::none_of(cluster.middles(), &MiddleProcess::lost_members) &&
         std::ranges::none_of(cluster.aggregators(), &AggregatorProcess::lost_members) &&
         std::ranges::none_of(cluster.trainers(), [](const TrainerProcess& trainer) {
           return trainer.exit() && trainer.exit()->outcome == roles::Exit::Outcome::failed;
         });
}

}  // namespace

Outcome simulate(job::Job job, std::uint64_t seed, const World::Transcript& transcript, Hub hub) {
  job.rounds = std::min(job.rounds, most_simulated_rounds);
  // A trainer that gives up would hide a hang, and in a long outage it is right to give up.
  job.abandon_timeout = std::chrono::years(1);
  job.seed = seed;  // The seed sets how much data each trainer has.
  Cluster cluster(job, seed, transcript);
  cluster.env().aggregator_releases.forgets = hub == Hub::forgetful;
  const Time start = cluster.world().now();
  FaultSchedule schedule(cluster, false);
  Outcome outcome;
  try {
    run_to_the_end(cluster, schedule);
    outcome.compared_bits = had_the_same_views(cluster, schedule);
    require(!outcome.compared_bits ||
                cluster.env().checkpoint.value().digests.model == undisturbed_bits(job, ~seed),
            "the final model does not have the bits of an undisturbed run");
  } catch (const Violation& violation) {
    outcome.violation = violation.what();
  } catch (const std::exception& error) {
    outcome.violation = fmt::format("a machine crashed: {}", error.what());
  }
  outcome.faults = schedule.struck();
  outcome.virtual_time = cluster.world().now() - start;
  return outcome;
}

}  // namespace fedring::simulation
