// How the aggregator's machine ends: after the last round, at an operator's request, or by failing.
#include <fmt/core.h>

#include "roles/aggregator_machine.hpp"

namespace fedring::roles::aggregator {

using Outcome = Exit::Outcome;

// Before its first round a life has nothing to finish, but a checkpoint is still handed to those who are
// here.
void Machine::on(const StopRequest& /*request*/) {
  if (basis_.closing || legacy_.last) return;
  const bool in_round = phase_ == Phase::open || phase_ == Phase::folding;
  legacy_.last = in_round ? basis_.round : basis_.round.previous();
  actions_.emplace_back(Record{events::Stopping{*legacy_.last}});
  if (in_round) return;
  basis_.closing = urged_ = true;
  if (!resumed_) conclude();
}

void Machine::conclude() {
  for (events::Event& eval : new_evaluations()) actions_.emplace_back(Record{std::move(eval)});
  const Round last = basis_.round.previous();
  actions_.emplace_back(Record{events::Done{shards_.take_traffic(), last,
                                            events::hash_text(basis_.model_hash), participation_.rounds()}});
  const bool was_done = resumed_ && resumed_->finished == last;
  end(Beacon::State::done, Outcome::done,
      last.value < job_.rounds ? fmt::format("the job was stopped after round {}", last.value)
      : was_done               ? events::nothing_trained(last)
                               : "the job is done");
}

std::optional<Ending> Machine::ending() const {
  const bool has_failed = beacon_.state == Beacon::State::failed;
  if (!has_failed && beacon_.state != Beacon::State::done) return std::nullopt;
  Ending ending{beacon_.run, basis_.round.previous(), job_.rounds, beacon_.settings};
  if (has_failed) ending.failure = beacon_.cause;
  if (!has_failed && ending.round.value == job_.rounds) return ending;
  for (const auto& [name, realm] : roster().realms) {
    for (const std::vector<TrainerId>* ids : {&realm.trainers, &realm.pending})
      ending.members.insert(ending.members.end(), ids->begin(), ids->end());
  }
  for (const job::Tier& middle : job::Tier::middles(job_)) ending.members.push_back(middle.id());
  return ending;
}

// The job outlives a middle aggregator, whose trainers wait for it to be started again.
void Machine::fail(const std::string& cause) {
  if (!tier_.is_root()) return end(Beacon::State::gone, Outcome::failed, cause);
  const bool saving = phase_ == Phase::open && ledger_.holds_up();
  actions_.emplace_back(Record{events::Failed{saving ? basis_.round.previous() : basis_.round, cause}});
  end(Beacon::State::failed, Outcome::failed, cause);
}

void Machine::end(Beacon::State state, Outcome outcome, const std::string& cause) {
  phase_ = Phase::ended;
  beacon_.state = state;
  beacon_.cause = cause;
  send_beacon();
  if (state != Beacon::State::gone)
    shards_.dismiss(outcome, outcome == Outcome::done ? cause : "the job failed: " + cause);
  actions_.emplace_back(Exit{outcome, cause});
}

}  // namespace fedring::roles::aggregator
