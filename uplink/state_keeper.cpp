#include "uplink/state_keeper.hpp"

#include <fmt/core.h>

#include <cstring>
#include <utility>

#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "tensor/hash.hpp"

namespace fedring::uplink {
namespace {

using namespace roles::trainer;
using tensor::Buffer;

/// The file that a checkpoint needs is flushed before the file that it replaces is removed.
void keep(StateFiles& files, const SavedRounds& needed, const Retain& retain) {
  for (const roles::Round checkpoint : retain.checkpoints.rounds) {
    if (const auto round = newest_up_to(needed, checkpoint)) files.flush(*round);
  }
  files.retain(needed);
  files.follow(retain.checkpoints);
  if (retain.base_version.closing) files.remove_draft();
}

void nothing() {}

roles::StateId state_of(StateKeeper::Parts parts) {
  return std::make_shared<update::StateParts>(update::StateParts{std::move(parts)});
}

}  // namespace

std::filesystem::path state_folder(const std::filesystem::path& out, const job::TrainerId& id) {
  return out / "state" / job::flat_realm(id.realm) / id.text().substr(id.realm.size() + 1);
}

StateKeeper::StateKeeper(channels::Loop& loop, const std::filesystem::path& out, const job::Job& job,
                         const job::TrainerId& id, Start start, Feed feed)
    : id_(id.text()),
      has_state_(!start.first.empty()),
      has_residual_(job.compression != job::Compression::none),
      flushes_each_(!job.steps),
      is_streamed_(job.streaming.has_value()),
      first_(std::move(start.first)),
      unfinished_(start.unfinished),
      feed_(std::move(feed)),
      states_{{state_folder(out, id), "state"}, channels::WorkerThread(loop)},
      residuals_{{state_folder(out, id), "residual", start.residual_memory}, channels::WorkerThread(loop)} {}

SavedRounds StateKeeper::saved_rounds(const std::filesystem::path& out, const job::TrainerId& id) {
  return StateFiles::rounds_in(state_folder(out, id), "state");
}

void StateKeeper::perform(const Restore& restore) {
  const auto restored = std::make_shared<Restored>(Restored{restore.base_version});
  const auto read_state = [this, restore, restored, first = std::exchange(first_, {})] {
    if (has_state_) restore_state(restore, first, *restored);
  };
  const auto answer = [this, restored] { feed_(std::exchange(*restored, {})); };
  states_.worker.offload(read_state, [this, restore, restored, answer] {
    if (!has_residual_) return answer();
    residuals_.worker.offload([this, restore, restored] { restore_residual(restore, *restored); }, answer);
  });
}

void StateKeeper::restore_state(const Restore& restore, const Parts& first, Restored& restored) {
  const roles::BaseVersion& base_version = restore.base_version;
  states_.files.follow(restore.checkpoints);
  SavedRounds usable = states_.files.rounds();
  if (const auto unfinished = std::exchange(unfinished_, std::nullopt)) usable.erase(*unfinished);
  const auto [kind, round] = state_to_restore(usable, restore);
  if (kind == StateChoice::Kind::initial) {
    if (base_version.round.value > 1) {
      log::warning(
          "{}: {} has no saved state, so this trainer's own state starts afresh in round {}. If it has "
          "trained in this job before, stop it and set --out or FEDRING_OUT as it was",
          id_, states_.files.path_of({}).parent_path().string(), base_version.round.value);
    }
    return states_.files.write({base_version.run, round, 0, first});
  }
  // The file is read even if it is too new, since a file of another run calls for other advice.
  SavedState state = states_.files.read(round, base_version.run);
  if (kind == StateChoice::Kind::too_new) {
    throw InputError(
        fmt::format("{}: this saved state is of round {}, and the job goes on after round {}. Put back the "
                    "state of that time, or remove this one to go on without it",
                    states_.files.path_of(round).string(), round.value, base_version.round.previous().value));
  }
  if (usable != states_.files.rounds()) states_.files.retain(usable);
  log::info("{}: going on from {}", id_, states_.files.path_of(round).string());
  const Buffer shared = state.parts.empty() ? Buffer() : state.parts.front();
  restored.state = {{round, state.mark, tensor::hash(shared.bytes()), shared.size(), true},
                    state_of({shared})};
  std::uint64_t& weights = restored.state->stamp.weights;
  if (is_streamed_ && !state.parts.empty() && state.parts.back().size() == sizeof weights)
    std::memcpy(&weights, state.parts.back().bytes().data(), sizeof weights);
  restored.saved = state_of(std::move(state.parts));
}

void StateKeeper::restore_residual(const Restore& restore, Restored& restored) {
  residuals_.files.follow(restore.checkpoints);
  if (residuals_.files.rounds().empty()) return;
  const std::optional<roles::Round> round = residual_to_restore(residuals_.files.rounds(), restore);
  // A file that is not needed is about to be removed, which must not happen to a file of another run. So one
  // file is read to check its run, unless the program's state has shown that already.
  if (!round && has_state_) return;
  const SavedState state =
      residuals_.files.read(round.value_or(*residuals_.files.rounds().begin()), restore.base_version.run);
  if (!round) return;
  restored.residual = std::make_shared<update::Residual>(update::Residual{state.parts.at(0)});
  restored.residual_version = {*round, {state.mark}};
}

void StateKeeper::perform(const Retain& retain) {
  base_version_ = retain.base_version;
  const auto keep_states = [&files = states_.files, retain] {
    keep(files, needed_states(files.rounds(), retain), retain);
  };
  const auto keep_residuals = [&files = residuals_.files, retain] {
    keep(files, needed_residuals(files.rounds(), retain), retain);
  };
  if (has_state_) states_.worker.offload(keep_states, nothing);
  if (has_residual_) residuals_.worker.offload(keep_residuals, nothing);
}

void StateKeeper::save(const roles::ResidualVersion& version, Encoded encoded) {
  if (!encoded.residual || version.fragment != 0) return feed_(encoded);
  const SavedState state{base_version_.run, version.round, version.view.value, {encoded.residual->values}};
  residuals_.worker.offload([this, state] { residuals_.files.write(state); },
                            [this, encoded = std::move(encoded)] { feed_(encoded); });
  flush(residuals_, version.round);
}

void StateKeeper::save(const roles::BaseVersion& base_version, Parts parts, Trained trained) {
  if (base_version.closing) {  // The process may end once it has committed, so the last clean-up comes first.
    return states_.worker.offload(nothing, [this, trained] {
      residuals_.worker.offload(nothing, [this, trained] { feed_(trained); });
    });
  }
  if (!has_state_ || !is_worth_saving(base_version, base_version_)) return feed_(trained);
  SavedState state{base_version.run, base_version.round, trained.state.stamp.steps, std::move(parts)};
  const auto answer = std::make_shared<Trained>(std::move(trained));
  const auto write = [this, state = std::move(state), answer] {
    states_.files.write(state);
    if (const std::size_t shared = state.parts.front().size(); shared > 0)
      answer->state.bytes = states_.files.map_first_part(state.round, shared);
  };
  states_.worker.offload(write, [this, answer] { feed_(std::exchange(*answer, {})); });
  flush(states_, base_version.round);
}

void StateKeeper::flush(Store& store, roles::Round round) const {
  if (flushes_each_) store.worker.offload([&store, round] { store.files.flush(round); }, nothing);
}

}  // namespace fedring::uplink
