#include "orchestrator/simulation/simulated_disk.hpp"

#include "orchestrator/simulation/checker.hpp"

namespace fedring::simulation {
namespace {

using namespace roles::trainer;

SavedRounds rounds_of(const auto& files) {
  SavedRounds rounds;
  for (const auto& [round, file] : files) rounds.insert(round);
  return rounds;
}

void keep(auto& files, const SavedRounds& needed) {
  std::erase_if(files, [&](const auto& entry) { return !needed.contains(entry.first); });
}

}  // namespace

Restored SimulatedDisk::read(const Restore& restore) const {
  const std::optional<roles::Round> round = newest_up_to(rounds_of(states_), restore.basis.round.previous());
  require(round >= newest_up_to(trained_, restore.basis.round.previous()),
          "a site has removed the state that it needs for round {}", restore.basis.round.value);
  OptimizerState state = round ? states_.at(*round) : OptimizerState{{.bytes = 1}, Symbol{}};
  state.stamp.fresh = true;
  Restored restored{restore.basis, state, state.bytes};
  if (const auto counted = newest_up_to(rounds_of(residuals_), restore.counted)) {
    restored.residual = residuals_.at(*counted).residual;
    restored.residual_stamp = residuals_.at(*counted).stamp;
  }
  return restored;
}

void SimulatedDisk::retain(const Retain& retain) {
  basis_ = retain.basis;
  trained_.erase(trained_.upper_bound(basis_.closing ? basis_.round.previous() : basis_.round),
                 trained_.end());
  keep(states_, needed_states(rounds_of(states_), retain));
  keep(residuals_, needed_of(rounds_of(residuals_), retain.counted, retain.checkpoints));
}

void SimulatedDisk::save(const SaveResidual& residual) { residuals_[{residual.stamp.count}] = residual; }

void SimulatedDisk::save(const roles::Basis& basis, const OptimizerState& state) {
  if (!is_worth_saving(basis, basis_)) return;
  states_[basis.round] = state;
  trained_.insert(basis.round);
}

void SimulatedDisk::note_resume(roles::Round checkpoint) {
  trained_.erase(trained_.upper_bound(checkpoint), trained_.end());
}

}  // namespace fedring::simulation
