// Checkers watch what the machines do, and throw a Violation when a promise is broken. Each checker tests one
// promise against its own record of events, and none can influence the run.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "orchestrator/simulation/world/symbols.hpp"
#include "orchestrator/simulation/world/world.hpp"
#include "roles/aggregator/io.hpp"
#include "roles/shard/dispatcher.hpp"
#include "roles/trainer/io.hpp"

namespace fedring::simulation {

/// One member's part in an allreduce of updates, or of some buckets of gradients.
struct Term {
  std::optional<Symbol> symbol;
  double weight = 0;
  roles::Buckets buckets;
  roles::GradientId sum;
};

class Checker {
 public:
  virtual ~Checker() = default;

  virtual void aggregator_starts(const std::optional<roles::aggregator::Progress>& /*resumed*/) {}
  virtual void aggregator_does(const roles::aggregator::Action& /*action*/) {}
  virtual void middle_records(const roles::events::Event& /*event*/) {}
  /// A shard adds `terms` to the model of `base_version`. In a middle aggregator, `candidate` is none.
  virtual void shard_aggregates(roles::CandidateVersion /*candidate*/,
                                const roles::BaseVersion& /*base_version*/,
                                std::span<const WeightedSymbol> /*terms*/) {}
  virtual void shard_sends(std::size_t /*shard*/, const roles::TrainerId& /*committer*/,
                           const roles::shard::SendModel& /*order*/) {}
  /// `bits` are those of the model in the checkpoint's files.
  virtual void checkpoint_is_safe(const roles::aggregator::Progress& /*progress*/, std::uint64_t /*bits*/) {}
  /// An event has reached the log.
  virtual void logged(const roles::events::Event& /*event*/) {}
  virtual void trainer_does(const roles::Member& /*who*/, const roles::trainer::Action& /*action*/) {}
  /// All members' terms of an allreduce, by rank.
  virtual void ring_reduces(std::span<const Term> /*terms*/) {}
  virtual void fault_strikes() {}
};

using Checkers = std::vector<std::unique_ptr<Checker>>;

template <class... Args>
void require(bool kept, fmt::format_string<Args...> format, Args&&... args) {
  if (!kept) throw Violation(fmt::format(format, std::forward<Args>(args)...));
}

std::unique_ptr<Checker> check_joiners_never_block();
std::unique_ptr<Checker> check_one_transfer_a_round();
std::unique_ptr<Checker> check_exactly_once(const job::Job& job);
std::unique_ptr<Checker> check_survivors_commit(const job::Job& job);
std::unique_ptr<Checker> check_checkpoints_hold(const job::Job& job);
std::unique_ptr<Checker> check_best_model();
std::unique_ptr<Checker> check_fences(const job::Job& job);
std::unique_ptr<Checker> check_privacy(const job::Job& job);
std::unique_ptr<Checker> check_secrecy(const job::Job& job);

}  // namespace fedring::simulation
