#include "roles/trainer_machine.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"
#include "job/tier.hpp"

namespace fedring::roles::trainer {

using Outcome = Exit::Outcome;

namespace {

/// An aggregator that is started together with its trainers has this long to say that the job goes on.
constexpr Duration time_for_an_aggregator = std::chrono::seconds(2);

std::string text_of(const Ending& ending) {
  if (ending.failure) return "the job failed: " + printable(*ending.failure);
  if (ending.round.value < ending.rounds)
    return fmt::format("the job was stopped after round {}", ending.round.value);
  return fmt::format("the job is done: it ended after round {}", ending.round.value);
}

/// A longer list is sent once and not with each heartbeat. If it is lost, the aggregator asks with an empty
/// view.
constexpr std::size_t most_tensors_repeated = 1000;

// Rows move at each step, so a trainer that owns any makes steps even where it trains alone.
job::Sync sync_of(const job::Job& job, const Machine::Identity& self) {
  if (job::has_ring_tables(self.tensors)) return job::Sync::gradients;
  return RingId::of(self.id, job).alone ? job::Sync::weights : job.role_in(self.id.realm)->ring.value();
}

}  // namespace

Machine::Machine(const job::Job& job, Identity self, Payload first_model, OptimizerState state, Time now)
    : settings_(job::settings_of(job)),
      rounds_(job.rounds),
      failure_timeout_(job.failure_timeout),
      stall_timeout_(job.stall_timeout),
      abandon_timeout_(job.abandon_timeout),
      self_(std::move(self)),
      above_(job::Tier::above(job, self_.id).realm()),
      first_model_(std::move(first_model)),
      ring_(sync_of(job, self_), self_.tensors, std::move(state), actions_),
      now_(now),
      announced_at_(now),
      ticked_at_(now),
      aggregator_heard_(now) {}

Actions Machine::handle(const Input& input, Time now) {
  if (ended_) return {};
  const Duration gap = now - std::exchange(now_, now);
  ring_.spend(gap);
  aggregator_heard_ += time_frozen(gap);
  std::visit([&](const auto& alternative) { on(alternative); }, input);
  if (!ended_) advance();
  return std::exchange(actions_, {});
}

Presence Machine::will() const { return {self_.id, self_.incarnation, Presence::State::lost}; }

Actions Machine::present(job::Tensors tensors, std::optional<job::Columns> columns) {
  self_.tensors = std::move(tensors);
  self_.equipment.columns = columns;
  announce();
  return std::exchange(actions_, {});
}

Actions Machine::offer_seed(const Payload& model) {
  first_model_ = model;
  advance();
  return std::exchange(actions_, {});
}

Actions Machine::describe(Roster below, bool able) {
  const std::optional<Roster> before = std::exchange(below_, std::move(below));
  if (std::exchange(able_, able) != able || !before || before->realms != below_.value().realms) announce();
  return std::exchange(actions_, {});
}

void Machine::advance() {
  if (committer_) {
    if (first_model_.has_value() && std::exchange(seed_wanted_, false))
      actions_.emplace_back(Tell{Seed{}, first_model_});
    if (const auto offer = committer_->offer())
      ring_.offer(*offer, committer_->model(), committer_->cutoff());
    if (const auto& promise = ring_.promise()) committer_->pledge(ring_.basis(), *promise);
    if (const Result* result = ring_.result())
      committer_->commit(ring_.basis(), *result, ring_.phases(), ring_.reduced_from().value_or(now_));
  }
  ring_.advance(now_);
  if (ring_.basis().round) first_model_.reset();
}

void Machine::on(const Tick& /*tick*/) {
  if (owes_heartbeat()) announce();
  if (committer_) committer_->tick(now_);

  // A long gap between ticks means that the whole process was frozen, which is not the loop's fault.
  const Duration elapsed =
      std::min(now_ - std::exchange(ticked_at_, now_), heartbeat_period(failure_timeout_));
  if (ring_.training()) stalled_for_ += elapsed;
  waited_for_disk_ = ring_.awaits_disk() ? waited_for_disk_ + elapsed : Duration{};

  const char* missing = has_broker_ ? "aggregator" : "broker";
  const bool is_abandoned = now_ - aggregator_heard_ > abandon_timeout_;
  if (stalled_for_ > stall_timeout_) {
    exit(Outcome::failed, fmt::format("its training loop finished no batch in {:g} s (stall_timeout_s)",
                                      job::in_seconds(stall_timeout_)));
  } else if (waited_for_disk_ > stall_timeout_) {
    exit(Outcome::failed,
         fmt::format("its disk did not read or write its saved state in {:g} s (stall_timeout_s)",
                     job::in_seconds(stall_timeout_)));
  } else if (ending_ &&
             (is_abandoned || (!awaits_resume() && now_ - ending_heard_ > time_for_an_aggregator))) {
    exit(ending_->failure ? Outcome::failed : Outcome::done,
         text_of(*ending_) + ". To run it again, start its aggregator first");
  } else if (is_abandoned) {
    exit(Outcome::failed, fmt::format("gave up after {:g} s without the {} (abandon_timeout_s)",
                                      job::in_seconds(abandon_timeout_), missing));
  } else if (aggregator_silent() && ring_.basis().closing && ring_.result() != nullptr) {
    exit(Outcome::done, "the job is done");  // Only the aggregator's last word went missing.
  } else if (aggregator_silent() != silence_logged_) {
    silence_logged_ = aggregator_silent();
    if (silence_logged_) actions_.emplace_back(Log{fmt::format("waiting for the {}", missing)});
  }
}

void Machine::on(const BrokerUp& /*up*/) {
  has_broker_ = true;
  announce();
}

void Machine::on(const BrokerDown& /*down*/) { has_broker_ = false; }

void Machine::on(const Stop& stop) { exit(Outcome::stopped, stop.cause); }

void Machine::on(const Noticed& input) {
  std::visit([&](const auto& notice) { on(notice); }, input.notice);
}

void Machine::on(const Beacon& beacon) {
  if (beacon.state == Beacon::State::serving && beacon.realm.empty()) ending_.reset();
  if (beacon.realm != above_) {
    if (!beacon.realm.empty()) return;
    // The middle aggregator that this job file names may be one that the job does not have.
    if (!aggregator_.incarnation && beacon.state == Beacon::State::serving && !agrees_with(beacon)) return;
    if (!aggregator_.incarnation || beacon.run == aggregator_.run) end_with(beacon);
    return;
  }
  if (beacon.incarnation != aggregator_.incarnation) {
    if (!takes_over(beacon)) return;
    follow(beacon);
    if (ended_) return;
  }
  aggregator_.state = beacon.state;
  if (beacon.state == Beacon::State::serving) {
    aggregator_heard_ = now_;
    // Heartbeats that answer a beacon reach the aggregator together, and wake it once for many.
    const Time next_beacon = now_ + heartbeat_period(beacon.failure_timeout);
    if (is_settled() && next_beacon - announced_at_ >= slow_heartbeat_period(beacon.failure_timeout))
      announce();
  }
  end_with(beacon);
}

// The ending may be of an earlier job of this name, or of one that is about to be extended.
void Machine::on(const Ending& ending) {
  const bool is_own = aggregator_.incarnation ? ending.run == aggregator_.run : rounds_ <= ending.rounds;
  if (!is_own || ending.settings != settings_) return;
  ending_ = ending;
  ending_heard_ = now_;
  if (!awaits_resume()) return;
  actions_.emplace_back(Log{text_of(ending) + "; waiting for it to be resumed"});
}

// A member that saw its job stop or fail, and has been started again, is there for the resume.
bool Machine::awaits_resume() const {
  return ending_ && !aggregator_.incarnation && std::ranges::count(ending_->members, self_.id) > 0;
}

void Machine::end_with(const Beacon& beacon) {
  if (beacon.state == Beacon::State::done) {
    exit(Outcome::done, ring_.basis().closing
                            ? "the job is done"
                            : "the job is done, and this trainer came too late to get the final model");
  }
  if (beacon.state == Beacon::State::failed)
    exit(Outcome::failed, "the job failed: " + printable(beacon.cause));
}

// Within a run the newer life wins. An older one is most likely a late message, though it may be a restart on
// a host whose clock is behind. Another run gets its turn only when this one has no aggregator.
bool Machine::takes_over(const Beacon& beacon) const {
  if (beacon.state == Beacon::State::gone) return false;
  const bool newer = beacon.incarnation > aggregator_.incarnation;
  const RunId own_run = ring_.basis().run;
  if (beacon.run == aggregator_.run) return newer || aggregator_silent();
  if (beacon.run == own_run) return true;
  return (newer || !own_run) && (aggregator_.state == Beacon::State::gone || aggregator_silent());
}

bool Machine::agrees_with(const Beacon& beacon) {
  const auto difference = job::difference(settings_, beacon.settings);
  if (difference) {
    exit(Outcome::bad_input, "this trainer's job file is not the aggregator's: " + *difference,
         Presence::State::declined);
  }
  return !difference;
}

// The ring is left as it is: a healthy one keeps training while the aggregator restarts.
void Machine::follow(const Beacon& beacon) {
  aggregator_ = beacon;
  has_applied_ = false;
  view_.reset();
  fault_.reset();
  resign();
  if (!agrees_with(beacon)) return;
  if (ring_.basis().run && ring_.basis().run != beacon.run) {
    exit(Outcome::failed,
         "the aggregator started the job afresh rather than resuming it with the same --out; "
         "to join it, move this trainer's saved state away and start the trainer again");
  } else {
    announce();
  }
}

void Machine::on(const View& view) {
  if (view.aggregator != aggregator_.incarnation) return;
  if (view.number <= newest_views_[view.aggregator]) return take_nccl_id(view.number, view.nccl_id);
  newest_views_[view.aggregator] = view.number;
  fault_.reset();
  const auto self = std::ranges::find_if(
      view.members, [&](const Member& m) { return m.id == self_.id && m.incarnation == self_.incarnation; });
  if (self == view.members.end()) {
    if (view_) actions_.emplace_back(Log{"dropped from the ring; asking to join again"});
    view_.reset();
    has_applied_ = false;
    resign();
    ring_.leave();
    return announce();
  }

  if (!std::exchange(view_, view)) announce();  // The channel manager gives a newcomer little time to answer.
  const Rank rank{static_cast<std::uint64_t>(self - view.members.begin())};
  ring_.join(view, rank);
  if (!view.nccl_id.empty()) actions_.emplace_back(Introduce{view.nccl_id});
  if (rank != view.committer) {
    resign();
  } else if (committer_) {
    committer_->change_view(view);
  } else {
    committer_.emplace(self_.id, self_.incarnation, view, ring_.newest_model(), actions_);
  }
  actions_.emplace_back(Log{fmt::format("in a ring of {} from round {}; {} commits", view.members.size(),
                                        view.round.value, view.committing().id.text())});
}

void Machine::on(const NcclIdMade& made) { take_nccl_id(made.view, made.id); }

void Machine::on(const NcclLost& lost) {
  self_.equipment.nccl_fault = "has lost NCCL: " + lost.cause;
  announce();
}

void Machine::take_nccl_id(ViewNumber view, const std::string& id) {
  if (!view_ || view_->number != view || !view_->nccl_id.empty() || id.empty()) return;
  view_->nccl_id = id;
  actions_.emplace_back(Introduce{id});
  announce();
}

void Machine::on(const Refusal& refusal) {
  if (refusal.trainer != self_.incarnation) return;
  exit(refusal.bad_input ? Outcome::bad_input : Outcome::failed,
       "the aggregator refused this trainer: " + printable(refusal.cause));
}

// Only the channel manager may change a ring, so all that a member does about a break is to report it.
void Machine::on(const RingBroke& broke) {
  if (!view_ || view_->number != broke.view) return;
  fault_ = RingFault{broke.view, view_->members[broke.peer.value].id, broke.cause};
  announce();
}

void Machine::on(const Told& told) {
  if (!committer_) return;
  aggregator_heard_ = now_;
  if (const auto* open = std::get_if<Open>(&told.message)) {
    committer_->on(*open, told, now_);
  } else if (const auto* release = std::get_if<Release>(&told.message)) {
    committer_->on(*release);
  } else if (const auto* receipt = std::get_if<Receipt>(&told.message)) {
    committer_->on(*receipt, now_);
  } else if (std::holds_alternative<SeedRequest>(told.message)) {
    seed_wanted_ = true;
  }
}

void Machine::on(const UplinkLost& lost) {
  seed_wanted_ = false;
  if (committer_) committer_->on(lost, now_);
}

void Machine::resign() {
  if (committer_) actions_.emplace_back(HangUp{});
  committer_.reset();
  seed_wanted_ = false;
}

bool Machine::is_settled() const {
  return view_ && !fault_ && !lacks_its_backend() && !below_ &&
         announced_ == std::pair(view_->number, ring_.training());
}

// The aggregator judges silence by its own job file, which may be stricter than this one.
bool Machine::owes_heartbeat() const {
  const Duration timeout = aggregator_.incarnation ? aggregator_.failure_timeout : failure_timeout_;
  return now_ - announced_at_ >= (is_settled() ? slow_heartbeat_period(timeout) : heartbeat_period(timeout));
}

void Machine::announce(Presence::State state, const std::string& cause) {
  announced_at_ = now_;
  announced_ = {view_ ? view_->number : ViewNumber{}, ring_.training()};
  if (!has_broker_) return;
  if (state == Presence::State::alive && self_.tensors.empty()) state = Presence::State::gathering;
  const bool applies = aggregator_.incarnation && !view_ && state == Presence::State::alive;
  const bool lists_tensors =
      applies && (!std::exchange(has_applied_, true) || self_.tensors.size() <= most_tensors_repeated);
  actions_.emplace_back(Announce{{
      .id = self_.id,
      .incarnation = self_.incarnation,
      .state = state,
      .sequence = ++sequence_,
      .aggregator = aggregator_.incarnation,
      .view = announced_.first,
      .address = self_.address,
      .training = ring_.training(),
      .tensors = lists_tensors ? std::optional(self_.tensors) : std::nullopt,
      .equipment = lists_tensors || lacks_its_backend() ? std::optional(self_.equipment) : std::nullopt,
      .nccl_id = view_ ? view_->nccl_id : "",
      .fault = fault_,
      .cause = cause,
      .below = below_,
      .able = able_,
  }});
}

void Machine::exit(Outcome outcome, const std::string& cause, Presence::State state) {
  announce(state, cause);
  actions_.emplace_back(Exit{outcome, cause});
  ended_ = true;
}

}  // namespace fedring::roles::trainer
