#include "orchestrator/simulation/world/disk.hpp"

#include "orchestrator/simulation/checkers/checker.hpp"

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

Restored SimulatedDisk::read(const Restore& restore) {
  const roles::Round open = restore.base_version.round;
  const StateChoice choice = state_to_restore(rounds_of(states_), restore);
  require(choice.kind != StateChoice::Kind::too_new &&
              choice.round >= newest_up_to(trained_, open.previous()).value_or(roles::Round{}),
          "a site has removed the state that it needs for round {}", open.value);
  Restored restored{restore.base_version};
  if (choice.kind == StateChoice::Kind::initial) {
    states_[choice.round] = {{.bytes = 1}, handle_on<update::StateParts>({})};
  } else {
    OptimizerState& state = restored.state.emplace(states_.at(choice.round));
    state.stamp.fresh = true;
    restored.saved = state.bytes;
  }
  if (const auto counted = residual_to_restore(rounds_of(residuals_), restore)) {
    restored.residual = residuals_.at(*counted).values;
    restored.residual_version = residuals_.at(*counted).version;
  }
  return restored;
}

void SimulatedDisk::retain(const Retain& retain) {
  base_version_ = retain.base_version;
  trained_.erase(
      trained_.upper_bound(base_version_.closing ? base_version_.round.previous() : base_version_.round),
      trained_.end());
  keep(states_, needed_states(rounds_of(states_), retain));
  keep(residuals_, needed_residuals(rounds_of(residuals_), retain));
}

Encoded SimulatedDisk::encode(const Encode& encode) {
  Symbol result = symbol_in(encode.update);
  const std::uint64_t bits =
      encode.residual ? mix(result.bits, symbol_in(encode.residual).bits) : result.bits;
  result.encoded = bits;
  const roles::ResidualId next = handle_on<update::Residual>({mix(bits, 1)});
  if (encode.version.fragment == 0) residuals_[encode.version.round] = {next, encode.version};
  return {handle_on<update::Update>(result), next};
}

void SimulatedDisk::save(const roles::BaseVersion& base_version, const OptimizerState& state) {
  if (!is_worth_saving(base_version, base_version_)) return;
  states_[base_version.round] = state;
  trained_.insert(base_version.round);
}

void SimulatedDisk::note_resume(roles::Round checkpoint) {
  trained_.erase(trained_.upper_bound(checkpoint), trained_.end());
}

}  // namespace fedring::simulation
