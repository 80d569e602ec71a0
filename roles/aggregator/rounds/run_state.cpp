#include "roles/aggregator/rounds/run_state.hpp"

#include <cassert>
#include <tuple>
#include <utility>

namespace fedring::roles::aggregator {

RunState::RunState(const job::Tier& tier, RunId run, const std::optional<Progress>& resumed,
                   std::optional<Round> evaluated, std::optional<Round> stop_after, job::Spending spent)
    : rounds_(tier.is_root() ? tier.job().rounds : UINT64_MAX),
      fragments_(tier.job().fragments()),
      checkpoint_every_(tier.job().checkpoint_every),
      stop_after_(stop_after),
      base_version_{.round = {1}, .closing = only_evaluates(), .run = run},
      evaluated_(evaluated),
      best_(tier, resumed ? resumed->best : std::nullopt),
      participation_(tier, resumed),
      idle_guard_(resumed && resumed->aggregations > 0),
      dp_(tier.job().privacy.site_dp),
      spent_(spent) {
  const Round finished = resumed ? resumed->finished : Round{};
  if (!can_spend() && finished.value < rounds_) {
    std::tie(stop_after_, stopped_by_) = std::pair(finished, events::StoppedBy::budget);
    base_version_.closing = true;
  }
  if (!resumed) return;
  if (resumed->stopped_by)
    std::tie(stop_after_, stopped_by_) = std::pair(resumed->finished, *resumed->stopped_by);
  last_eval_ = resumed->last_eval;
  base_version_ = {resumed->finished.next(), resumed->digests.model, is_last(resumed->finished), run};
  aggregations_ = resumed->aggregations;
}

void RunState::start_from(const Digests& model) {
  base_version_.model_hash = model.model;
  frozen_hash_ = model.frozen;
  begin_round();
}

void RunState::begin_round() {
  evaluated_hash_ = opened_hash_ = base_version_.model_hash;
  if (fragments_ == 0) return;
  base_version_.fragment = is_closing() ? 0 : 1;
  base_version_.previous = {0, opened_hash_};
}

void RunState::follow(const BaseVersion& base_version, std::uint64_t frozen_hash) {
  base_version_ = base_version;
  frozen_hash_ = frozen_hash;
}

void RunState::note_aggregation(const Commits& commits, std::uint64_t model_hash) {
  base_version_.model_hash = model_hash;
  if (fragments_ > 0 && base_version_.ends_round()) return;  // These commits have no tensors.
  participation_.note(commits);
  idle_guard_.note_aggregation();
  has_trained_in_round_ = true;
}

void RunState::next_round() {
  assert(!is_closing());
  participation_.end_round();
  if (std::exchange(has_trained_in_round_, false)) ++aggregations_;
  base_version_.closing = is_last(round());
  base_version_.round = round().next();
  begin_round();
}

void RunState::next_fragment() {
  std::uint64_t& fragment = base_version_.fragment;
  base_version_.previous = {fragment, std::exchange(opened_hash_, base_version_.model_hash)};
  fragment = fragment == fragments_ ? 0 : fragment + 1;
}

Round RunState::stop(bool is_round_open) {
  assert(!is_closing());
  assert(!stop_after_);
  base_version_.closing = !is_round_open;
  return stop_after_.emplace(is_round_open ? round() : round().previous());
}

std::optional<events::Stopping> RunState::stop_if_due(const Commits& commits) {
  const std::optional<TrainerId> finisher = finisher_in(commits);
  if (is_last(round()) || (!finisher && !best_.is_out_of_patience() && can_spend())) return std::nullopt;
  using enum events::StoppedBy;
  stopped_by_ = finisher ? script : can_spend() ? patience : budget;
  return events::Stopping{stop(true), stopped_by_, finisher};
}

// After a restart the log may be ahead of the checkpoint, so an evaluation is compared even if it is logged.
std::vector<events::Event> RunState::take_evaluations(const Commits& commits) {
  std::vector<events::Event> new_events;
  for (const ModelEvaluation& evaluation : evaluations_in(commits)) {
    if (evaluation.whole.samples == 0) continue;
    events::Eval event = evaluation.event();
    const bool has_checkpoint = is_closing() || evaluation.round.value % checkpoint_every_ == 0;
    const auto warning = has_checkpoint ? best_.compare(evaluation, evaluated_hash_, event) : std::nullopt;
    if (evaluated_ <= evaluation.round) last_eval_ = event.metrics;
    if (evaluated_ >= evaluation.round) continue;
    evaluated_ = evaluation.round;
    new_events.emplace_back(std::move(event));
    if (warning) new_events.emplace_back(*warning);
  }
  return new_events;
}

Progress RunState::progress() const {
  Progress progress{
      base_version_.run, round().previous(), {base_version_.model_hash, frozen_hash_}, aggregations_};
  if (stop_after_ == progress.finished) progress.stopping = true;
  // The ledger says anew at each start whether the budget is used up, so a higher max_epsilon lets the job go
  // on.
  if (stopped_by_ == events::StoppedBy::script || stopped_by_ == events::StoppedBy::patience)
    progress.stopped_by = stopped_by_;
  progress.best = best_.best();
  progress.last_eval = last_eval_;
  progress.participation = participation_.rounds();
  return progress;
}

}  // namespace fedring::roles::aggregator
