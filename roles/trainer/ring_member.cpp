#include "roles/trainer/ring_member.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "roles/trainer/local_weights.hpp"

namespace fedring::roles::trainer {

using Kind = NextOperation::Kind;

RingMember::RingMember(const Options& options, const job::Tensors& tensors, OptimizerState state,
                       Actions& actions)
    : sync_(options.sync),
      group_(options.group),
      has_tables_(std::ranges::any_of(tensors, [](const auto& each) { return each.table.has_value(); })),
      encodes_(options.encodes),
      actions_(actions),
      site_(std::move(state), actions) {
  if (job::has_ring_tables(tensors)) rows_.emplace(actions);
}

void RingMember::join(const View& view, Rank rank) {
  assert(rank.value < view.members.size());
  ring_ = Ring{view, rank};
  work_.stepper.interrupt(rows_.has_value());
  if (rows_) rows_->interrupt();
  if (!is_alone()) work_.pending_result.reset();
  actions_.emplace_back(FormRing{view, rank});
}

void RingMember::leave() {
  if (ring_) actions_.emplace_back(LeaveRing{});
  ring_.reset();
  if (rows_) rows_->leave();
}

void RingMember::offer(const Offer& offer, const ModelId& model, std::optional<Time> cutoff) {
  // The operation that is under way rests on the last offer.
  if (!ring_ || ring_->activity != Ring::Activity::idle) return;
  ring_->offer = offer;
  ring_->offered_cutoff = cutoff;
  fetched_ = offer.base_version == work_.base_version
                 ? HeldModel{}
                 : HeldModel{offer.base_version, model, offer.model_digest};
}

// Waiting for another member that trains counts as training too.
void RingMember::spend(Duration time) {
  if (!ring_ || !ring_->operation) return;
  const double seconds = job::in_seconds(time);
  const Kind kind = ring_->operation->kind;
  const bool is_transferring = ring_->activity == Ring::Activity::transferring;
  if (kind == Kind::share_model && is_transferring) {
    fetching_ += seconds;
  } else if (kind == Kind::await_rows || kind == Kind::share_rows) {
    work_.phases.download += seconds;
  } else if (is_transferring && !training()) {
    work_.phases.allreduce += seconds;
  } else if (work_.status != TrainingStatus::ready && !work_.result) {
    work_.phases.train += seconds;
  }
}

// Step 1: sending this member's state.

void RingMember::advance(Time now) {
  if (rows_) rows_->advance(site_.checkpoints(), now);
  if (!ring_ || ring_->activity != Ring::Activity::idle) return;
  if (awaits_disk() || holds_state_back(*ring_, now)) return;
  ring_->timer.note_sent(now);
  ring_->activity = Ring::Activity::exchanging;
  ring_->offer_sent = ring_->offer;
  ring_->optimizer_sent = site_.optimizer().bytes;
  MemberState state = own_state(*ring_, now);
  work_.stepper.fill_in(state);
  actions_.emplace_back(ExchangeState{std::move(state)});
}

// An exchange ends when the last member sends its state, so whoever the ring waits for holds its state back.
// Catching up is urgent, though. When a member has to catch up, every member sends at once, even while it
// trains.
bool RingMember::holds_state_back(const Ring& ring, Time now) const {
  if (!ring.operation || ring.offer != ring.offer_sent) return false;
  if (work_.report && !ring.own().report) return false;  // It may be a fragment, whose member trains on.
  switch (ring.operation->kind) {
    case Kind::await_aggregator:
      return ring.is_committer();
    case Kind::share_model:
      return ring.offer && !ring.offer->released;
    case Kind::reduce:
    case Kind::adopt:
    case Kind::share_result:
    case Kind::gather_rows:
      return ring.is_committer() && has_whole_result() &&
             std::ranges::none_of(ring.members, &MemberState::steps_on);
    case Kind::await_rows:
      return ring.is_committer() && !(rows_ && rows_->row_status().delivery);
    case Kind::look_up:
    case Kind::await_training:
    case Kind::start:
    case Kind::begin_round_and_start:
    case Kind::reduce_buckets:
    case Kind::step:
    case Kind::skip:
      if (wants_rows(now)) return false;
      if (!work_.stepper.filling())
        return work_.status == TrainingStatus::training && !ring.timer.is_poll_due(now);
      if (work_.stepper.has_new_buckets()) return false;
      return ring.operation->kind == Kind::await_training || !work_.stepper.has_unreduced();
    default:
      return false;
  }
}

MemberState RingMember::own_state(const Ring& ring, Time now) const {
  MemberState state{
      .offer = ring.offer,
      .fetched = fetched_.base_version,
      .base_version = work_.base_version,
      .has_model = work_.model != nullptr,
      .status = work_.status,
      .overdue = !group_ && ring.timer.is_overdue(now),  // No rank of a process group can be left out.
      .report = work_.report,
      .optimizer = site_.optimizer().stamp,
      .residual = is_sharded() ? ResidualVersion{} : site_.residual().version,
      .asks = wants_rows(now),
      .is_sharded = is_sharded(),
  };
  if (ring.offered_cutoff) state.time_left = std::max(*ring.offered_cutoff - now, Duration{});
  if (work_.result) state.result = work_.result->summary;
  if (work_.result && state.report) state.report->evaluation = {};  // The result has it, and it may be large.
  if (rows_) state.row_status = rows_->row_status();
  if (work_.update) {
    for (const auto& [trainer, count] : work_.stepper.samples()) state.stepped.push_back({trainer, count});
  }
  return state;
}

// Step 2: beginning the next operation.

void RingMember::on(const StatesExchanged& input, Time now) {
  if (!ring_ || ring_->view.number != input.view) return;
  Ring& ring = *ring_;
  assert(input.members.size() == ring.view.members.size());
  ring.activity = Ring::Activity::idle;
  ring.members = input.members;
  const NextOperation& operation = ring.operation.emplace(decide(ring.members, ring.view.committer, sync_));
  begin_operation(ring, operation);
  if (operation.kind == Kind::reduce) work_.reduced_from = now;

  ring.timer.note_exchange(is_quiet(ring), now);
  const MemberState& committer = ring.committer();
  const bool is_about_this_round = committer.offer && committer.offer->base_version == work_.base_version;
  if (sync_ == job::Sync::weights && is_about_this_round && committer.time_left)
    ring.timer.note_time_left(*committer.time_left, now);
}

bool RingMember::is_quiet(const Ring& ring) const {
  if (ring.operation.value().kind != Kind::await_training || has_tables_) return false;
  if (!ring.committer().offer || ring.committer().time_left) return false;
  return std::ranges::all_of(ring.members,
                             [](const MemberState& each) { return each.status == TrainingStatus::training; });
}

void RingMember::begin_operation(Ring& ring, const NextOperation& operation) {
  switch (operation.kind) {
    case Kind::await_aggregator:
    case Kind::await_training:
      return;
    case Kind::share_model:
      return share_model(ring);
    case Kind::begin_round:
      return begin_round(ring);
    case Kind::begin_round_and_start:
      begin_round(ring);
      return start_training();
    case Kind::share_residual:
      return broadcast(ring, site_.residual().values);
    case Kind::share_state:
      return broadcast(ring, ring.optimizer_sent);
    case Kind::start:
      return start_training();
    case Kind::catch_up:
      if (ring.own().gradient && ring.own().applied != ring.source().applied)
        resume_training(work_.stepper.step());
      return;
    case Kind::excuse:
      if (!cannot_catch_up(ring.own(), ring.source())) return;
      abandon_training();
      work_ = {.base_version = work_.base_version,
               .model = work_.model,
               .phases = work_.phases,
               .status = TrainingStatus::excused,
               .model_digest = work_.model_digest};
      return;
    case Kind::reduce_buckets:
      ring.activity = Ring::Activity::transferring;
      actions_.emplace_back(work_.stepper.reduce(ring.view, ring.rank, ring.members, operation));
      return;
    case Kind::step:
      if (ring.own().gradient) resume_training(work_.stepper.step());
      if (rows_) rows_->step();
      return;
    case Kind::skip:
      // A skip is no step at all, so a member that misses it because of a death is not behind.
      if (!ring.own().gradient) return;
      work_.stepper.drop();
      return resume_training({});
    case Kind::adopt:
      return reduce_updates(ring,
                            contribution_to_adoption(ring.view, ring.members, operation.source, ring.rank));
    case Kind::reduce:
      return reduce_updates(ring, contribution_to_reduction(ring.view, ring.members, ring.rank));
    case Kind::share_result:
      return share_result(ring);
    default:
      return begin_row_operation(ring, operation);
  }
}

void RingMember::begin_row_operation(Ring& ring, const NextOperation& operation) {
  if (operation.kind != Kind::divide && operation.kind != Kind::await_rows)
    ring.activity = Ring::Activity::transferring;
  switch (operation.kind) {
    case Kind::divide:
      return rows_.value().divide(ring.view, ring.rank, ring.members);
    case Kind::await_rows:
      if (ring.is_committer()) rows_.value().fetch(ring.members);
      return;
    case Kind::share_rows:
      return rows_.value().share(ring.committer().row_status.value().delivery.value());
    case Kind::gather_rows:
      return rows_.value().gather(ring.members, site_.checkpoints().oldest(),
                                  ring.is_committer() ? work_.result.value().update : nullptr);
    default:
      assert(operation.kind == Kind::look_up);
      actions_.emplace_back(
          LookUp{work_.base_version, ring.own().asks ? work_.lookup.value().keys : nullptr});
  }
}

template <class Id>
void RingMember::broadcast(Ring& ring, const Id& own, std::uint64_t fragment, const Id& base) {
  ring.activity = Ring::Activity::transferring;
  const Rank source = ring.operation.value().source;
  actions_.emplace_back(Broadcast<Id>{source, source == ring.rank ? own : nullptr,
                                      ring.source().optimizer.bytes, fragment, base});
}

void RingMember::share_model(Ring& ring) {
  const BaseVersion& offered = ring.source().offer.value().base_version;
  const bool all_have_base = std::ranges::all_of(ring.members, [&](const MemberState& each) {
    return offered.follows(each.base_version) && each.has_model;
  });
  broadcast(ring, newest_model().model, work_.base_version.fragment, all_have_base ? work_.model : nullptr);
}

// A streaming job's next model is this one, with one fragment replaced.
void RingMember::drop_model() {
  if (!work_.base_version.previous) work_.model.reset();
}

void RingMember::share_result(Ring& ring) {
  if (!work_.result) work_.is_result_inherited = true;
  if (ring.source().result.value().samples() == 0) return keep_result(summary_of(ring));
  if (is_sharded()) {
    if (work_.result) work_.update = work_.result->update;
    const auto contribution = contribution_to_sharing(ring.members, ring.operation.value().source, ring.rank);
    return contribution ? reduce_updates(ring, contribution) : keep_result({});
  }
  if (work_.update) drop_model();
  broadcast(ring, work_.result ? work_.result->update : nullptr, work_.base_version.fragment);
}

void RingMember::reduce_updates(Ring& ring, const std::optional<Contribution>& contribution) {
  if (!contribution) return keep_result(summary_of(ring));
  const auto [weight, buffer_weight, gives_arrays, scope] = *contribution;
  const bool takes_part = weight + buffer_weight > 0 || scope != ReduceUpdates::Scope::all;
  ring.activity = Ring::Activity::transferring;
  drop_model();
  actions_.emplace_back(ReduceUpdates{takes_part ? work_.update : nullptr, weight, buffer_weight,
                                      gives_arrays, scope, work_.base_version.fragment});
}

void RingMember::begin_round(Ring& ring) {
  const Offer& offer = ring.committer().offer.value();
  ring.timer.clear_cutoff();
  const HeldModel fetched = std::exchange(fetched_, {});
  if (work_.base_version == offer.base_version) return;
  abandon_training();
  const BaseVersion last = work_.base_version;
  const bool has_missed_steps = sync_ == job::Sync::gradients && work_.status == TrainingStatus::excused &&
                                !offer.base_version.begins_round();
  site_.begin_round(
      offer, last,
      {work_.result ? work_.result->residual : nullptr, {last.round, work_.result_view, last.fragment}});
  const ModelId model = fetched.base_version == offer.base_version ? fetched.model : nullptr;
  work_ = {offer.base_version,
           model,
           {.download = std::exchange(fetching_, 0)},
           model ? TrainingStatus::ready : TrainingStatus::excused};
  work_.last_eval = offer.last_eval;
  work_.model_digest = offer.model_digest;
  work_.last_fragment = offer.last_fragment;
  work_.has_missed_steps = has_missed_steps;
  if (rows_) rows_->begin_round(offer.base_version);
}

// Step 3: storing the outcome of a transfer.

void RingMember::on(const Transferred& input, Time now) {
  if (!ring_ || ring_->view.number != input.view || !ring_->operation) return;
  Ring& ring = *ring_;
  ring.activity = Ring::Activity::idle;
  const MemberState& source = ring.source();
  switch (ring.operation->kind) {
    case Kind::share_model:
      if (const BaseVersion& offered = source.offer.value().base_version; offered != work_.base_version)
        fetched_ = {offered, std::get<ModelId>(input.outcome), source.offer.value().model_digest};
      return;
    case Kind::share_residual:
      return site_.set_residual({std::get<ResidualId>(input.outcome), source.residual});
    case Kind::share_state:
      if (needs_state(ring.own(), source, sync_))
        site_.borrow_optimizer(source.optimizer, std::get<StateId>(input.outcome));
      return;
    case Kind::reduce_buckets:
      if (rows_) rows_->on_reduced(input.view, ring.members);
      return work_.stepper.on_reduced(*ring.operation, std::get<GradientId>(input.outcome));
    case Kind::adopt:
    case Kind::reduce:
    case Kind::share_result:
      return keep_result(summary_of(ring), std::get<UpdateId>(input.outcome));
    default:
      return finish_row_operation(ring, input, now);
  }
}

void RingMember::finish_row_operation(const Ring& ring, const Transferred& input, Time now) {
  const Kind kind = ring.operation.value().kind;
  if (kind == Kind::share_rows) {
    rows_.value().on_shared(ring.committer().row_status.value().delivery.value());
  } else if (kind == Kind::gather_rows && ring.is_committer()) {
    work_.result.value().update = std::get<UpdateId>(input.outcome);
    rows_.value().set_gathered(true);
  } else if (kind == Kind::look_up && ring.own().asks) {
    work_.lookup.value().due = now + tick_period;
    const auto& rows = std::get<RowsId>(input.outcome);
    if (!rows) return;
    work_.lookup.reset();
    actions_.emplace_back(GiveRows{ticket_, rows});
  }
}

Summary RingMember::summary_of(const Ring& ring) const {
  const NextOperation& operation = ring.operation.value();
  if (operation.kind == Kind::share_result) return ring.source().result.value();
  if (operation.kind == Kind::adopt) return summary_of_adoption(ring.view, ring.members, operation.source);
  assert(operation.kind == Kind::reduce);
  return work_.below ? *work_.below : summary_of_reduction(ring.view, ring.members);
}

// A ring in which any member has the result reduces nothing more, so this trainer's own update can be freed.
void RingMember::keep_result(Summary summary, UpdateId update) {
  const std::optional<PendingResult> pending = std::exchange(work_.pending_result, std::nullopt);
  const bool is_as_begun = pending && pending->samples == summary.samples();
  if (rows_) rows_->set_gathered(summary.shares.empty());
  work_.result_view = ring_.value().view.number;
  work_.update.reset();
  if (update) drop_model();
  // A sharded site has no other member that could commit, so only its committer encodes and has a residual.
  work_.is_encoding = encodes_ && update && (!is_sharded() || ring_->is_committer());
  if (work_.is_encoding)
    actions_.emplace_back(Encode{update,
                                 site_.residual().values,
                                 {work_.base_version.round, work_.result_view, work_.base_version.fragment}});
  work_.result = {std::move(summary), std::move(update),
                  is_as_begun ? pending->serial : serial_ = serial_.next()};
}

// This member has sent no state since it asked, so its work is still the same.
void RingMember::on(const Encoded& input) {
  assert(work_.is_encoding);
  work_.is_encoding = false;
  work_.result.value().update = input.update;
  work_.result.value().residual = input.residual;
  work_.result.value().size = input.size;
}

// The user's thread. An input with an old ticket is about a round that has been abandoned.

void RingMember::start_training() {
  if (work_.status != TrainingStatus::ready) return;
  const bool steps_from_local_weights =
      sync_ == job::Sync::gradients && work_.base_version.previous && work_.base_version.begins_round();
  const FirstWeights first =
      steps_from_local_weights
          ? first_weights(ring_.value().members, site_.optimizer().stamp.weights, work_.base_version)
          : FirstWeights::local;
  if (first != FirstWeights::local) site_.forget_weights();
  work_.status = first == FirstWeights::none ? TrainingStatus::excused : TrainingStatus::training;
  if (first == FirstWeights::none) return;
  ticket_ = ticket_.next();
  is_blocked_ = false;
  actions_.emplace_back(Train{ticket_, work_.base_version, work_.model, site_.optimizer(), is_alone(),
                              site_.take_restored(), work_.last_eval,
                              first == FirstWeights::global || work_.has_missed_steps, work_.last_fragment});
}

void RingMember::abandon_training() {
  if (work_.status == TrainingStatus::training || work_.status == TrainingStatus::stepping)
    actions_.emplace_back(Abandon{ticket_});
}

void RingMember::resume_training(const GradientId& gradient) {
  work_.status = TrainingStatus::training;
  actions_.emplace_back(ApplyGradient{ticket_, gradient, work_.stepper.totals()});
}

void RingMember::on(const RowsWanted& input) {
  if (input.ticket == ticket_ && training()) work_.lookup = {input.keys};
}

void RingMember::on(const GradientReady& input) {
  if (input.ticket != ticket_ || !training()) return;
  work_.status = TrainingStatus::stepping;
  work_.stepper.take(input);
}

void RingMember::on(const GradientWithdrawn& input) {
  if (input.ticket != ticket_ || !training()) return;
  work_.status = TrainingStatus::training;
  work_.stepper.drop();
}

void RingMember::on(const CommitBegun& input) {
  if (input.ticket != ticket_ || work_.status != TrainingStatus::training) return;
  work_.pending_result.reset();
  if (!is_alone()) return;
  work_.pending_result = {input.samples, input.update, serial_ = serial_.next()};
  work_.model.reset();  // The next model may begin to arrive.
}

void RingMember::on(const Trained& input) {
  if (input.ticket != ticket_) return;
  is_blocked_ = !input.trains_on;
  if (work_.status != TrainingStatus::training) return;
  const bool steps_on = input.trains_on && !work_.base_version.ends_round() && sync_ == job::Sync::gradients;
  if (!steps_on) work_.status = TrainingStatus::trained;
  work_.report = input.report;
  work_.report->finite = input.report.finite && work_.stepper.all_finite();
  work_.update = input.update;
  work_.below = input.below;
  if (work_.base_version.ends_round()) site_.set_optimizer(input.state);
}

void RingMember::on(const Blocked& input) {
  if (input.ticket != ticket_) return;
  is_blocked_ = true;
  if (work_.status == TrainingStatus::training && work_.report) work_.status = TrainingStatus::trained;
}

}  // namespace fedring::roles::trainer
