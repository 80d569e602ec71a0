// What the aggregator's machine does between rounds when it is in the middle: it waits to be handed the next.
#include "roles/aggregator_machine.hpp"

namespace fedring::roles::aggregator {

void Machine::on(const Briefing& briefing) {
  briefed_ = true;
  urged_ = urged_ || briefing.urgent;
  if (briefing.tensors && !manager_.tensors()) manager_.fix_tensors(*briefing.tensors);
}

void Machine::on(const SeedWanted& /*wanted*/) {
  if (phase_ == Phase::idle && !handed_) seek_seed();
}

// Once the parent has counted this aggregator's commit, the commits of the rings below count too. This
// aggregator stores no record of those, so after a restart it presumes that its last commit had all rings.
void Machine::on(const Handed& handed) {
  if (phase_ == Phase::open) cut_off_stragglers();
  if (phase_ == Phase::idle && handed.counted == basis_.round) credit_commits();
  if (!handed_ || handed.basis.round <= handed_->basis.round) {
    credits_.clear();
    presumed_credit_ = handed.counted;
  }
  handed_ = {handed.basis, {}, handed.cutoff, {}, handed.checkpoints};
  phase_ = Phase::loading;
  shards_.make(Load{.handed = handed.model});
}

void Machine::on(const Dismiss& dismiss) {
  end(dismiss.outcome == Exit::Outcome::done ? Beacon::State::done : Beacon::State::gone, dismiss.outcome,
      dismiss.cause);
}

void Machine::pass_up(const Made& made) {
  if (phase_ == Phase::preparing) {
    phase_ = Phase::idle;
    yield_.tensors = manager_.tensors();
    yield_.columns = manager_.columns();
  } else if (phase_ == Phase::loading && !handed_) {
    phase_ = Phase::idle;
    yield_.seed = made.tensors;
  } else if (phase_ == Phase::loading) {
    basis_ = handed_.value().basis;
    frozen_hash_ = made.seals.frozen;
    open_round({}, false, true);
  } else if (phase_ == Phase::folding) {
    pass_up_round(made.tensors);
  }
}

void Machine::pass_up_round(const Payload& change) {
  phase_ = Phase::idle;
  yield_.summary = summary_of(commits_);
  yield_.change = change;
}

}  // namespace fedring::roles::aggregator
