#include "uplink/state_keeper.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "tensor/hash.hpp"

namespace fedring::uplink {
namespace {

using namespace roles::trainer;
using tensor::Buffer;

std::filesystem::path folder_of(const std::filesystem::path& out, const job::TrainerId& id) {
  return out / "state" / job::flat_realm(id.realm) / id.text().substr(id.realm.size() + 1);
}

/// The file that a checkpoint needs is flushed before the one that it replaces is removed.
void keep_needed(StateFiles& files, roles::Round last, const Retain& retain) {
  for (const roles::Round checkpoint : retain.checkpoints) {
    if (const auto round = newest_up_to(files.rounds(), std::min(checkpoint, last))) files.flush(*round);
  }
  files.retain(needed_of(files.rounds(), last, retain.checkpoints));
  if (retain.basis.closing) files.remove_draft();
}

}  // namespace

StateKeeper::StateKeeper(channels::Loop& loop, const std::filesystem::path& out, const job::Job& job,
                         const job::TrainerId& id, Parts first, Feed feed)
    : id_(id.text()),
      has_state_(!first.empty()),
      has_residual_(job.compression != job::Compression::none),
      flushes_each_(!job.steps),
      first_(std::move(first)),
      feed_(std::move(feed)),
      states_(folder_of(out, id), "state"),
      residuals_(folder_of(out, id), "residual"),
      worker_(loop) {}

void StateKeeper::perform(const Restore& restore) {
  const auto restored = std::make_shared<Restored>(Restored{restore.basis});
  const auto read = [this, restore, restored, first = std::exchange(first_, {})] {
    if (has_state_) restore_state(restore.basis, first, *restored);
    if (has_residual_) restore_residual(restore, *restored);
  };
  worker_.offload(read, [this, restored] { feed_(std::exchange(*restored, {})); });
}

// The first state is saved as that of round 0, for a job that goes back behind this trainer's first round.
void StateKeeper::restore_state(const roles::Basis& basis, const Parts& first, Restored& restored) {
  if (states_.rounds().empty()) {
    if (basis.round.value > 1) {
      log::warning(
          "{}: {} has no saved state, so this trainer's own state starts afresh in round {}. If it has "
          "trained in "
          "this job before, stop it and set --out or FEDRING_OUT as it was",
          id_, states_.path_of({}).parent_path().string(), basis.round.value);
    }
    return states_.write({basis.run, {}, 0, first});
  }
  const roles::Round round =
      newest_up_to(states_.rounds(), basis.round.previous()).value_or(*states_.rounds().begin());
  SavedState state = states_.read(round, basis.run);
  if (round >= basis.round) {
    throw InputError(
        fmt::format("{}: this saved state is of round {}, and the job goes on after round {}. Put back the "
                    "state of that time, or "
                    "remove this one to go on without it",
                    states_.path_of(round).string(), round.value, basis.round.previous().value));
  }
  log::info("{}: going on from {}", id_, states_.path_of(round).string());
  const Buffer shared = state.parts.empty() ? Buffer() : state.parts.front();
  restored.state = {{round, state.mark, tensor::hash(shared.bytes()), shared.size(), true}, shared};
  restored.saved = std::move(state.parts);
}

void StateKeeper::restore_residual(const Restore& restore, Restored& restored) {
  if (residuals_.rounds().empty()) return;
  const std::optional<roles::Round> round = newest_up_to(residuals_.rounds(), restore.counted);
  // A file that is not needed is about to be removed, which must not happen to that of another run.
  if (!round && has_state_) return;
  const SavedState state = residuals_.read(round.value_or(*residuals_.rounds().begin()), restore.basis.run);
  if (!round) return;
  restored.residual = state.parts.at(0);
  restored.residual_stamp = {round->value, {state.mark}};
}

void StateKeeper::perform(const Retain& retain) {
  basis_ = retain.basis;
  if (has_state_)
    worker_.offload([this, retain] { keep_needed(states_, retain.basis.round.previous(), retain); }, [] {});
  if (has_residual_)
    worker_.offload([this, retain] { keep_needed(residuals_, retain.counted, retain); }, [] {});
}

void StateKeeper::perform(const SaveResidual& save) {
  write(residuals_,
        {basis_.run, {save.stamp.count}, save.stamp.view.value, {std::any_cast<Buffer>(save.residual)}},
        ResidualSaved{save.serial});
}

// A round that closed without this trainer has still moved its optimiser and its local tensors, so it is
// saved. A round that the job has gone back behind is not.
void StateKeeper::save(const roles::Basis& basis, Parts parts, Trained trained) {
  if (basis.closing)
    return worker_.offload([] {}, [this, trained] { feed_(trained); });  // After the clean-up.
  if (!has_state_ || (basis != basis_ && basis.round >= basis_.round)) return feed_(trained);
  SavedState state{basis.run, basis.round, trained.state.stamp.steps, std::move(parts)};
  write(states_, std::move(state), std::move(trained));
}

void StateKeeper::write(StateFiles& files, SavedState state, Input answer) {
  const roles::Round round = state.round;
  worker_.offload([&files, state = std::move(state)] { files.write(state); },
                  [this, answer = std::move(answer)] { feed_(answer); });
  if (flushes_each_) worker_.offload([&files, round] { files.flush(round); }, [] {});
}

}  // namespace fedring::uplink
