#include "roles/aggregator/rounds/run_state.hpp"

#include <cassert>

namespace fedring::roles::aggregator {

RunState::RunState(const job::Tier& tier, RunId run, const std::optional<Progress>& resumed, Round evaluated,
                   std::optional<Round> stop_after)
    : rounds_(tier.job().rounds),
      stop_after_(stop_after),
      base_version_{.round = {1}, .run = run},
      evaluated_(evaluated),
      participation_(tier, resumed),
      idle_guard_(resumed && resumed->aggregations > 0) {
  if (!resumed) return;
  base_version_ = {resumed->finished.next(), resumed->digests.model, is_last(resumed->finished), run};
  aggregations_ = resumed->aggregations;
}

void RunState::start_from(const Digests& model) {
  base_version_.model_hash = model.model;
  frozen_hash_ = model.frozen;
}

void RunState::follow(const BaseVersion& base_version, std::uint64_t frozen_hash) {
  base_version_ = base_version;
  frozen_hash_ = frozen_hash;
}

void RunState::note_aggregation(const Commits& commits, std::uint64_t model_hash) {
  participation_.count(commits);
  idle_guard_.note_aggregation();
  base_version_.model_hash = model_hash;
  ++aggregations_;
}

void RunState::next_round() {
  assert(!is_closing());
  base_version_.closing = is_last(round());
  base_version_.round = round().next();
}

Round RunState::stop(bool is_round_open) {
  assert(!is_closing());
  assert(!stop_after_);
  base_version_.closing = !is_round_open;
  return stop_after_.emplace(is_round_open ? round() : round().previous());
}

std::vector<events::Event> RunState::take_evaluations(const Commits& commits) {
  std::vector<events::Event> new_events;
  for (events::Eval& eval : evaluations(commits, evaluated_)) {
    evaluated_ = eval.round;
    new_events.emplace_back(std::move(eval));
  }
  return new_events;
}

Progress RunState::progress() const {
  Progress progress{
      base_version_.run, round().previous(), {base_version_.model_hash, frozen_hash_}, aggregations_};
  if (stop_after_ == progress.finished) progress.stopping = true;
  progress.participation = participation_.rounds();
  return progress;
}

}  // namespace fedring::roles::aggregator
