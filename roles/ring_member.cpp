#include "roles/ring_member.hpp"

#include <algorithm>
#include <utility>

namespace fedring::roles::trainer {

using Kind = Verdict::Kind;

namespace {

/// Whether the member's parameters after its last step are unlike those that `adopted` had after that step.
bool has_drifted(const Position& member, const Position& adopted) {
  const std::vector<Fingerprint>& references = adopted.report.value().fingerprints;
  const auto reference = std::ranges::find_if(references, [&](const Fingerprint& each) {
    return each.steps == member.applied.count && each.is_current;
  });
  if (reference == references.end()) return false;
  const bool made_every_step = member.applied.count == adopted.applied.count;
  return std::ranges::none_of(member.report.value().fingerprints, [&](const Fingerprint& own) {
    return own.steps == reference->steps && own.hash == reference->hash &&
           (own.is_current || !made_every_step);
  });
}

}  // namespace

RingMember::RingMember(job::Sync sync, const job::Tensors& tensors, OptimizerState state, Actions& actions)
    : sync_(sync),
      has_tables_(std::ranges::any_of(tensors, [](const auto& each) { return each.table.has_value(); })),
      state_(std::move(state)),
      actions_(actions) {
  if (job::has_ring_tables(tensors)) rows_.emplace(actions);
}

void RingMember::join(const View& view, Rank rank) {
  seat_ = Seat{view, rank};
  work_.steps.interrupt(rows_.has_value());
  if (rows_) rows_->interrupt();
  if (!alone()) work_.promise.reset();
  actions_.emplace_back(FormRing{view, rank});
}

void RingMember::leave() {
  if (seat_) actions_.emplace_back(LeaveRing{});
  seat_.reset();
  if (rows_) rows_->leave();
}

void RingMember::offer(const Offer& offer, const Payload& model, std::optional<Time> cutoff) {
  if (!seat_ || seat_->busy) return;  // The verdict under way rests on the last offer.
  seat_->offer = offer;
  seat_->offered_cutoff = cutoff;
  fetched_ = offer.basis == work_.basis ? HeldModel{} : HeldModel{offer.basis, model};
}

// How often a member answers while it trains, so that it hears if the job has gone on without its round. Each
// hears from all, so larger rings do it more rarely. So does one that has long been quiet.
Duration RingMember::poll_period(const Seat& seat) {
  const Duration briskest =
      std::chrono::milliseconds(25) * std::max<Duration::rep>(std::ssize(seat.view.members), 10);
  const Duration quiet = seat.answered - seat.quiet_since.value_or(seat.answered);
  return std::max(briskest, std::min<Duration>(quiet / 4, std::chrono::seconds(1)));
}

// Nobody waits for a mate or for a cutoff, and nobody may want rows at any moment.
bool RingMember::is_quiet(const Seat& seat) const {
  const Position& committer = seat.positions[seat.view.committer.value];
  return seat.verdict.value().kind == Kind::await_training && !has_tables_ && committer.offer &&
         !committer.time_left &&
         std::ranges::all_of(seat.positions, [](const Position& at) { return at.stage == Stage::training; });
}

// A roll call ends when the last member answers, so whoever the ring waits for holds its answer back.
// Catching up is urgent, though: for that everyone answers at once, even in training.
bool RingMember::holds_back(const Seat& seat, Time now) const {
  if (!seat.verdict || seat.offer != seat.offer_told) return false;
  const bool commits = seat.rank == seat.view.committer;
  switch (seat.verdict->kind) {
    case Kind::await_aggregator:
      return commits;
    case Kind::share_model:
      return seat.offer && !seat.offer->released;
    case Kind::reduce:
    case Kind::adopt:
    case Kind::share_result:
    case Kind::gather_rows:
      return commits && is_concluded();
    case Kind::await_rows:
      return commits && !(rows_ && rows_->stock().delivery);
    case Kind::look_up:
    case Kind::await_training:
    case Kind::start:
    case Kind::turn_and_start:
    case Kind::reduce_buckets:
    case Kind::step:
    case Kind::skip:
      if (asks(now)) return false;
      if (work_.steps.filling())
        return !work_.steps.has_news() &&
               (seat.verdict->kind == Kind::await_training || !work_.steps.has_unreduced());
      // After the cutoff the ring waits for the first to finish and not for the last, which takes polling.
      return work_.stage == Stage::training && now < seat.answered + poll_period(seat) &&
             (!seat.cutoff || now < std::max(*seat.cutoff, seat.answered + tick_period));
    default:
      return false;
  }
}

// Waiting for a ring-mate that trains is the ring's training too.
void RingMember::spend(Duration time) {
  if (!seat_ || !seat_->verdict) return;
  const double seconds = job::in_seconds(time);
  const Kind kind = seat_->verdict->kind;
  const bool transfers = seat_->busy && !seat_->calling;
  if (kind == Kind::share_model && transfers) {
    fetching_ += seconds;
  } else if (kind == Kind::await_rows || kind == Kind::share_rows) {
    phases_.download += seconds;
  } else if (transfers && !training()) {
    phases_.allreduce += seconds;
  } else if (work_.stage != Stage::ready && !work_.result) {
    phases_.train += seconds;
  }
}

void RingMember::advance(Time now) {
  if (rows_) rows_->advance(now);
  if (!seat_ || seat_->busy || restoring_ || holds_back(*seat_, now)) return;
  const std::optional<Time> cutoff = seat_->offered_cutoff;
  seat_->answered = now;
  seat_->busy = seat_->calling = true;
  seat_->offer_told = seat_->offer;
  seat_->state_told = state_.bytes;
  Position position{
      .offer = seat_->offer,
      .time_left = cutoff ? std::optional(std::max(*cutoff - now, Duration{})) : std::nullopt,
      .fetched = fetched_.basis,
      .basis = work_.basis,
      .stage = work_.stage,
      .overdue = seat_->cutoff && now >= *seat_->cutoff,
      .report = work_.report,
      .result = work_.result ? std::optional(work_.result->summary) : std::nullopt,
      .stepped = stepped(),
      .state = state_.stamp,
      .residual = residual_stamp_,
      .asks = asks(now),
      .stock = rows_ ? std::optional(rows_->stock()) : std::nullopt,
  };
  work_.steps.answer(position);
  actions_.emplace_back(CallRoll{std::move(position)});
}

void RingMember::on(const RollCalled& input, Time now) {
  if (!seat_ || seat_->view.number != input.view) return;
  seat_->busy = seat_->calling = false;
  seat_->positions = input.positions;
  seat_->verdict = decide(input.positions, seat_->view.committer, sync_);
  carry_out(*seat_, *seat_->verdict);

  seat_->quiet_since = is_quiet(*seat_) ? std::optional(seat_->quiet_since.value_or(now)) : std::nullopt;
  if (seat_->verdict->kind == Kind::reduce) work_.reduced_from = now;

  // Clocks differ, so the time left is passed on. An answer may have waited long, so the earliest is the
  // truest.
  const Position& committer = input.positions[seat_->view.committer.value];
  if (sync_ == job::Sync::weights && committer.time_left && committer.offer &&
      committer.offer->basis == work_.basis) {
    seat_->cutoff = std::min(seat_->cutoff.value_or(Time::max()), now + *committer.time_left);
  }
}

void RingMember::carry_out(Seat& seat, const Verdict& verdict) {
  const Position& source = seat.positions[verdict.source.value];
  const Position& self = seat.positions[seat.rank.value];
  switch (verdict.kind) {
    case Kind::await_aggregator:
    case Kind::await_training:
      return;
    case Kind::share_model:
      return share(seat, Cargo::model, newest_model().model);
    case Kind::turn:
      return turn(seat);
    case Kind::turn_and_start:
      turn(seat);
      return start();
    case Kind::share_residual:
      return share(seat, Cargo::residual, residual_);
    case Kind::share_state:
      return share(seat, Cargo::state, seat.state_told);
    case Kind::start:
      return start();
    case Kind::catch_up:
      if (self.gradient && self.applied != source.applied) resume(work_.steps.step());
      return;
    case Kind::excuse:
      if (!has_strayed(self, source)) return;
      abandon();
      work_ = {work_.basis, work_.model, Stage::excused};
      return;
    case Kind::reduce_buckets:
      seat.busy = true;
      actions_.emplace_back(work_.steps.reduce(seat.view, seat.rank, seat.positions, verdict));
      return;
    case Kind::step:
      if (self.gradient) resume(work_.steps.step());
      if (rows_) rows_->step();
      return;
    case Kind::skip:  // Not a step at all, so a member that a death keeps from hearing this is not behind.
      if (!self.gradient) return;
      work_.steps.drop();
      return resume({});
    case Kind::adopt:
      return adopt(seat, verdict.source);
    case Kind::reduce:
      return reduce(seat);
    case Kind::share_result:
      if (source.result.value().samples() > 0) {
        return share(seat, Cargo::change, work_.result ? work_.result->change : Payload{});
      }
      return conclude({source.result.value()});
    default:
      return move_rows(seat, verdict);
  }
}

void RingMember::move_rows(Seat& seat, const Verdict& verdict) {
  const bool commits = seat.rank == seat.view.committer;
  seat.busy = verdict.kind != Kind::divide && verdict.kind != Kind::await_rows;
  switch (verdict.kind) {
    case Kind::divide:
      return rows_.value().divide(seat.view, seat.rank, seat.positions);
    case Kind::await_rows:
      if (commits) rows_.value().fetch(seat.positions);
      return;
    case Kind::share_rows:
      return rows_.value().share(seat.positions[verdict.source.value].stock.value().delivery.value());
    case Kind::gather_rows:
      return rows_.value().gather(seat.positions, checkpoints_.oldest(),
                                  commits ? work_.result.value().change : Payload{});
    default:
      actions_.emplace_back(
          LookUp{work_.basis, seat.positions[seat.rank.value].asks ? work_.lookup.value().keys : Payload{}});
  }
}

void RingMember::on_rows_moved(const Seat& seat, const Payload& payload, Time now) {
  const Kind kind = seat.verdict.value().kind;
  if (kind == Kind::share_rows) {
    rows_.value().on_shared(seat.positions[seat.view.committer.value].stock.value().delivery.value());
  } else if (kind == Kind::gather_rows && seat.rank == seat.view.committer) {
    work_.result.value().change = payload;
    rows_.value().set_gathered(true);
  } else if (kind == Kind::look_up && seat.positions[seat.rank.value].asks) {
    work_.lookup.value().due = now + tick_period;
    if (!payload.has_value()) return;
    work_.lookup.reset();
    actions_.emplace_back(GiveRows{ticket_, payload});
  }
}

void RingMember::on(const Transferred& input, Time now) {
  if (!seat_ || seat_->view.number != input.view || !seat_->verdict) return;
  seat_->busy = false;
  const Position& source = seat_->positions[seat_->verdict->source.value];
  const Position& self = seat_->positions[seat_->rank.value];
  switch (seat_->verdict->kind) {
    case Kind::share_model:
      if (source.offer.value().basis != work_.basis) fetched_ = {source.offer.value().basis, input.payload};
      return;
    case Kind::share_residual:
      residual_ = input.payload;
      residual_stamp_ = source.residual;
      return;
    case Kind::share_state:
      if (needs_state(self, source, sync_)) state_ = {source.state, input.payload, true};
      return;
    case Kind::reduce_buckets:
      if (rows_) rows_->on_reduced(input.view, seat_->positions);
      return work_.steps.on_reduced(*seat_->verdict, input.payload);
    case Kind::adopt:
      return conclude({summarise_steps(*seat_, source), input.payload, {}, input.residual});
    case Kind::reduce:
      return conclude({work_.below.value_or(summarise(*seat_, trained_samples(*seat_))),
                       input.payload,
                       {},
                       input.residual});
    case Kind::share_result:
      return conclude({source.result.value(), input.payload, {}, input.residual});
    default:
      return on_rows_moved(*seat_, input.payload, now);
  }
}

void RingMember::on(const RowsWanted& input) {
  if (input.ticket == ticket_ && training()) work_.lookup = {input.keys};
}

void RingMember::on(const GradientReady& input) {
  if (input.ticket != ticket_ || !training()) return;
  work_.stage = Stage::stepping;
  work_.steps.take(input);
}

void RingMember::on(const GradientWithdrawn& input) {
  if (input.ticket != ticket_ || !training()) return;
  work_.stage = Stage::training;
  work_.steps.drop();
}

void RingMember::on(const Pledged& input) {
  if (input.ticket != ticket_ || work_.stage != Stage::training) return;
  work_.promise.reset();
  if (alone()) work_.promise = {input.samples, input.gradient, serial_ = serial_.next()};
}

void RingMember::on(const Trained& input) {
  if (input.ticket != ticket_ || work_.stage != Stage::training) return;
  work_.stage = Stage::trained;
  work_.report = input.report;
  work_.report->finite = input.report.finite && work_.steps.all_finite();
  work_.change = input.change;
  work_.below = input.below;
  state_ = input.state;
}

void RingMember::on(const Restored& input) {
  if (!restoring_ || input.basis != work_.basis) return;
  actions_.emplace_back(std::exchange(restoring_, std::nullopt).value());
  state_ = input.state.value_or(state_);
  restored_ = input.saved;
  residual_ = input.residual;
  residual_stamp_ = input.residual_stamp;
}

void RingMember::on(const ResidualSaved& input) {
  if (work_.result && work_.result->serial == input.serial) work_.saving_residual = false;
}

void RingMember::share(Seat& seat, Cargo cargo, const Payload& payload) {
  seat.busy = true;
  const Rank source = seat.verdict.value().source;
  actions_.emplace_back(Broadcast{cargo, source, source == seat.rank ? payload : Payload{},
                                  seat.positions[source.value].state.bytes, residual_});
}

// The state in memory serves only a later round than its own. The state comes from the site's disk for the
// first round of a process, when the job has gone back to a checkpoint, and if the member has not trained
// since the last time: that round's result may have come from its earlier process.
void RingMember::turn(Seat& seat) {
  const Offer& offer = seat.positions[seat.view.committer.value].offer.value();
  const Basis& basis = offer.basis;
  seat.cutoff.reset();
  if (work_.basis != basis) {
    counted_ = offer.counted;
    if (counted_ >= work_.basis.round && work_.result && work_.result->residual.has_value()) {
      residual_ = work_.result->residual;
      residual_stamp_ = {work_.basis.round.value, work_.concluded_in};
    }
    abandon();
    const bool is_rewound =
        std::exchange(checkpoints_, offer.checkpoints).rewinds != offer.checkpoints.rewinds;
    const bool goes_on = work_.basis.round && work_.basis.round < basis.round && !is_rewound;
    if (Retain retain{basis, counted_, checkpoints_}; goes_on && !restored_.has_value()) {
      actions_.emplace_back(std::move(retain));
    } else {
      restoring_ = std::move(retain);
      actions_.emplace_back(Restore{basis, counted_, checkpoints_});
    }
    work_ = {basis, fetched_.model};
    phases_ = {.download = std::exchange(fetching_, 0)};
    if (rows_) rows_->turn(basis);
  }
  fetched_ = {};
}

void RingMember::start() {
  if (work_.stage != Stage::ready) return;
  work_.stage = Stage::training;
  ticket_ = ticket_.next();
  actions_.emplace_back(
      Train{ticket_, work_.basis, work_.model, state_, alone(), std::exchange(restored_, {})});
}

void RingMember::abandon() {
  if (work_.stage == Stage::training || work_.stage == Stage::stepping)
    actions_.emplace_back(Abandon{ticket_});
}

void RingMember::resume(const Payload& gradient) {
  work_.stage = Stage::training;
  actions_.emplace_back(ApplyGradient{ticket_, gradient, work_.steps.totals()});
}

// The parameters moved in step, but each member's buffers have seen only its own batches.
void RingMember::adopt(Seat& seat, Rank source) {
  const Tally samples = tally_of(seat.positions[source.value].stepped);
  if (samples.empty()) return conclude({summarise(seat, samples)});
  Tally present;
  for (std::size_t rank = 0; rank < seat.positions.size(); ++rank) {
    const Position& position = seat.positions[rank];
    const auto counted = samples.find(seat.view.members[rank].id);
    if (counted != samples.end() && !position.stepped.empty() && position.report.value().finite)
      present.insert(*counted);
  }
  const double weight = source == seat.rank ? 1 : 0;
  const TrainerId& self = seat.view.members[seat.rank.value].id;
  const double buffer_weight = present.empty() ? weight : fraction_of(self, present);
  seat.busy = true;
  actions_.emplace_back(Allreduce{Cargo::change,
                                  weight + buffer_weight > 0 ? work_.change : Payload{},
                                  weight,
                                  buffer_weight,
                                  {},
                                  {},
                                  residual_,
                                  present.empty() ? source == seat.rank : is_largest(self, present)});
}

void RingMember::reduce(Seat& seat) {
  const Tally samples = trained_samples(seat);
  if (samples.empty()) return conclude({work_.below.value_or(summarise(seat, samples))});
  const TrainerId& self = seat.view.members[seat.rank.value].id;
  const double weight = fraction_of(self, samples);
  seat.busy = true;
  actions_.emplace_back(Allreduce{Cargo::change,
                                  weight > 0 ? work_.change : Payload{},
                                  weight,
                                  weight,
                                  {},
                                  {},
                                  residual_,
                                  is_largest(self, samples)});
}

// A ring in which anyone has the result reduces nothing more, so the next model can have this buffer.
void RingMember::conclude(Result result) {
  const std::optional<Promise> promise = std::exchange(work_.promise, std::nullopt);
  const bool as_promised = promise && promise->samples == result.summary.samples();
  result.serial = as_promised ? promise->serial : serial_ = serial_.next();
  if (rows_) rows_->set_gathered(result.summary.shares.empty());
  work_.result = std::move(result);
  work_.concluded_in = seat_.value().view.number;
  work_.change.reset();
  work_.saving_residual = work_.result->residual.has_value();
  if (work_.saving_residual) {
    actions_.emplace_back(SaveResidual{
        work_.result->serial, {work_.basis.round.value, work_.concluded_in}, work_.result->residual});
  }
}

std::vector<Share> RingMember::stepped() const {
  std::vector<Share> shares;
  if (!work_.change.has_value()) return shares;
  for (const auto& [trainer, count] : work_.steps.samples()) shares.push_back({trainer, count});
  return shares;
}

Tally RingMember::tally_of(const std::vector<Share>& shares) {
  Tally samples;
  for (const Share& share : shares) samples[share.trainer] = share.samples;
  return samples;
}

Tally RingMember::trained_samples(const Seat& seat) {
  Tally samples;
  for (std::size_t rank = 0; rank < seat.positions.size(); ++rank) {
    const std::optional<Report>& report = seat.positions[rank].report;
    if (report && report->counts()) {
      samples[seat.view.members[rank].id] = report->training.samples;
    }
  }
  return samples;
}

Summary RingMember::summarise_steps(const Seat& seat, const Position& adopted) {
  Summary summary = summarise(seat, tally_of(adopted.stepped));
  for (std::size_t rank = 0; rank < seat.positions.size(); ++rank) {
    const Position& position = seat.positions[rank];
    if (!position.stepped.empty() && has_drifted(position, adopted))
      summary.drifted.push_back(seat.view.members[rank].id);
  }
  return summary;
}

Summary RingMember::summarise(const Seat& seat, const Tally& samples) {
  Summary summary;
  for (const auto& [trainer, count] : samples) summary.shares.push_back({trainer, count});
  std::vector<Measurement> training;
  std::vector<Measurement> evaluation;
  for (std::size_t rank = 0; rank < seat.positions.size(); ++rank) {
    const std::optional<Report>& report = seat.positions[rank].report;
    const TrainerId& trainer = seat.view.members[rank].id;
    if (seat.positions[rank].stage == Stage::training) summary.late.push_back(trainer);
    if (!report) continue;
    if (!report->finite) summary.rejected.push_back(trainer);
    if (report->withdrawn) summary.withdrawn.push_back(trainer);
    for (const std::string& text : report->warnings) summary.warnings.push_back({trainer, text});
    if (samples.contains(trainer)) training.push_back(report->training);
    evaluation.push_back(report->evaluation);
  }
  summary.set_metrics(combine(training));
  summary.evaluation = combine(evaluation);
  return summary;
}

}  // namespace fedring::roles::trainer
