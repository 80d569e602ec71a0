#include "roles/trainer/committer.hpp"

#include <fmt/core.h>

#include <cassert>
#include <utility>

namespace fedring::roles::trainer {
namespace {

constexpr Duration redial_step = std::chrono::milliseconds(50);

}  // namespace

Committer::Committer(const job::Job& job, secure::Means means, TrainerId id, Incarnation incarnation,
                     const View& view, HeldModel held, Actions& actions)
    : job_(job),
      means_(means),
      id_(std::move(id)),
      incarnation_(incarnation),
      shards_(view.shards),
      view_(view.number),
      joined_(view.joined),
      held_(std::move(held)),
      actions_(actions) {
  assert(view.committing().id == id_);
  dial();
}

void Committer::dial() {
  redial_at_.reset();
  actions_.emplace_back(Dial{shards_, view_, held_});
  actions_.emplace_back(Tell{Hello{id_, incarnation_, held_.base_version}});
}

void Committer::change_view(const View& view) {
  assert(view.committing().id == id_);
  view_ = view.number;
  joined_ = view.joined;
}

void Committer::tick(Time now) {
  if (redial_at_ && now >= *redial_at_) dial();
}

void Committer::on(const Open& open, const Told& told, Time now) {
  failures_ = 0;
  if (told.model) {
    held_ = {open.base_version, told.model, told.model_digest};
    download_time_ = told.download_time;
  }
  if (secure_ && secure_->base_version() != open.base_version) secure_.reset();
  if (held_.base_version != open.base_version) return;
  const bool missed = committing_since_ && open_ && open_->base_version != open.base_version;
  open_ = open;
  commit_wanted_ = !open.committed;
  begun_ = {};

  cutoff_.reset();
  if (!open.time_left) return;
  // The last commit says how long the next will take. Before the first commit, the download is the only
  // measure of the link. A commit that was cut off needed more time than it had, by an unknown amount.
  if (missed) {
    const Duration had = now - told.download_time - std::exchange(committing_since_, std::nullopt).value();
    commit_time_ = std::max(2 * had, *open.time_left / 3);
  }
  const Duration margin =
      commit_time_.value_or(told.download_time) * 5 / 4 + *open.time_left / 10 + 2 * tick_period;
  cutoff_ = now - told.download_time + *open.time_left - margin;
}

void Committer::on(const Receipt& /*receipt*/, Time now) {
  if (const auto since = std::exchange(committing_since_, std::nullopt)) commit_time_ = now - *since;
}

void Committer::on(const Release& release) {
  if (!open_ || open_->base_version.round != release.round) return;
  open_->released = true;
  open_->checkpoints = release.checkpoints;
}

void Committer::on(const secure::Request& request) {
  if (secure_) return secure_->answer(request, actions_);
  actions_.emplace_back(
      Tell{secure::Reply{.step = request.step, .attempt = request.attempt, .is_lost = true}});
}

void Committer::on(const UplinkLost& lost, Time now) {
  commit_wanted_ = false;  // The next connection's Open says whether the commit arrived.
  // The first loss is often just the aggregator finishing, a moment before it says so.
  if (++failures_ == 2) {
    actions_.emplace_back(Log{fmt::format("cannot reach the aggregator at {}; still trying", lost.cause)});
  }
  redial_at_ = now + std::min(redial_step * failures_, reconnect_time / 2);
}

// The view comes through the broker and the round on the uplink, and either may be first. Mixing a view that
// has a joiner with the round before the joiner's admission would make the ring wait for the joiner.
std::optional<Offer> Committer::offer() const {
  if (!open_ || view_ < open_->view || open_->base_version.round < joined_) return std::nullopt;
  return Offer{open_->base_version, open_->released, open_->counted,          open_->checkpoints,
               open_->last_eval,    held_.digest,    open_->counted_fragment, open_->last_fragment};
}

bool Committer::awaited(const BaseVersion& base_version) const {
  return commit_wanted_ && open_ && open_->base_version == base_version && open_->released;
}

void Committer::begin_commit(const BaseVersion& base_version, const PendingResult& pending_result) {
  if (!awaited(base_version) || std::exchange(begun_, pending_result.serial) == pending_result.serial) return;
  actions_.emplace_back(
      Tell{BeginCommit{base_version, pending_result.serial, pending_result.samples}, pending_result.update});
}

void Committer::commit(const BaseVersion& base_version, const Result& result, Phases phases, Time began,
                       const Circumstances& circumstances) {
  if (!awaited(base_version)) return;
  commit_wanted_ = false;
  committing_since_ = began;
  phases.download += job::in_seconds(download_time_);
  const Commit commit{base_version, result.serial, result.summary, phases};
  if (!job_.privacy.threshold) {
    actions_.emplace_back(Tell{commit, result.update, clipping_factor(job_, result.size)});
    return;
  }
  secure_.emplace(
      job_, SecureCommit::Start{means_, id_.realm, {base_version, {}, held_.digest}, circumstances}, result);
  actions_.emplace_back(Tell{secure_->conceal(commit)});
}

}  // namespace fedring::roles::trainer
