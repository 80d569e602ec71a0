#include "roles/aggregator/machine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cassert>

#include "diagnostics/wording.hpp"
#include "roles/aggregator/status.hpp"

namespace fedring::roles::aggregator {
namespace {

using Outcome = Exit::Outcome;
using Goodbye = AggregatorHeartbeat::State;

/// A stop request that is in the checkpoint still holds, unless the job has already ended because of it.
Machine::RestartState restart_state_of(const Machine::Start& start) {
  Machine::RestartState state = start.restart_state;
  if (start.resumed && start.resumed->stopping.value_or(false) && !start.done)
    state.stop_after = start.resumed->finished;
  return state;
}

}  // namespace

Machine::Machine(job::Tier tier, Start start, Time now)
    : tier_(std::move(tier)),
      resumed_(start.resumed),
      starts_from_init_alone_(tier_.job().init && !(start.init && start.init->is_adapter)),
      restart_state_(restart_state_of(start)),
      now_(now),
      heartbeats_(tier_, start.incarnation, resumed_ ? resumed_->run : restart_state_.run, start.address,
                  actions_),
      members_(tier_, start.incarnation, {tier_, std::move(start.init), start.memory}, actions_),
      shards_(tier_, start.incarnation, start.address, now, actions_),
      run_(tier_, heartbeats_.current().run, resumed_, start.evaluated, restart_state_.stop_after,
           start.spent),
      secure_(job_.privacy.threshold
                  ? std::make_unique<SecureRound>(job_, *start.primitives, *start.releases, start.incarnation,
                                                  links_, shards_, actions_)
                  : nullptr),
      sums_(tier_, members_, expected_, run_, rounds_, {start.primitives, {start.incarnation.value}},
            actions_) {
  if (resumed_) members_.fix_columns(resumed_->columns);
  if (resumed_) members_.fix_config(resumed_->config);
  if (start.tensors) members_.fix_tensors(*start.tensors);
}

Actions Machine::handle(const Input& input, Time now) {
  if (phase_ == Phase::ended) return {};
  const Duration frozen = time_frozen(now - std::exchange(now_, now));
  watchdog_.discount(frozen);
  expected_.discount(frozen);
  initial_weights_.discount(frozen);
  rounds_.discount(frozen);
  restart_state_.first_loss += frozen;

  std::visit([this](const auto& alternative) { on(alternative); }, input);
  // Most heartbeats change nothing, and a large job has many of them.
  if (!std::holds_alternative<TrainerHeard>(input) || !actions_.empty()) advance();
  return std::exchange(actions_, {});
}

// Inputs.

void Machine::on(const Tick& /*tick*/) {
  if (heartbeats_.current().offer)
    heartbeats_.offer_as(agents_.offer_state(is_able() || waits_for_shards(), now_));
  if (heartbeats_.is_due(now_)) heartbeats_.broadcast(shards_.all_here(), now_);
  members_.tick(now_);
  links_.expel_unreachable(now_, shards_.addresses());
  shards_.tick(now_);
  if (const auto cause = sums_.tick(now_)) return fail(*cause);

  // Only the root gives up for want of a quorum, as only the root can tell that the job has none.
  const bool is_starting =
      phase_ == Phase::loading || (phase_ == Phase::gathering && expected_.is_within_wait(now_));
  if (!tier_.is_root() || is_starting || is_able() || agents_.is_queued(now_)) watchdog_.note_quorum(now_);
  if (secure_) warn_of_threshold();
  if (!waits_for_shards()) watchdog_.note_shards_done(now_);

  // A shard that was lost in this incarnation may lack the last checkpoint, so the aggregator restarts first.
  const bool lacks_shard = !shards_.all_here() && !shards_.loss() &&
                           expected_.waited(now_) > job_.failure_timeout + reconnect_time;
  if (run_.stop_after() && lacks_shard) {
    // A stop does not wait for a shard to be started again. The checkpoint has the final model.
    finish_job();
  } else if (watchdog_.waiting_for_shards(now_) > longest_wait(job_)) {
    fail(fmt::format("gave up after {:g} s waiting for {} to read, aggregate or write",
                     job::in_seconds(longest_wait(job_)), listing(waiting_for())));
  } else if (watchdog_.without_quorum(now_) > job_.abandon_timeout) {
    fail(fmt::format("gave up after {:g} s without a quorum (abandon_timeout_s), waiting for {}",
                     job::in_seconds(job_.abandon_timeout), listing(waiting_for())));
  }
}

void Machine::warn_of_threshold() {
  const bool is_short = watchdog_.without_quorum(now_) > job_.failure_timeout;
  if (std::exchange(has_warned_of_threshold_, is_short) || !is_short) return;
  for (const std::string& realm : job_.realms()) {
    if (members_.has_come({realm, 0}) || members_.views().contains({realm})) continue;
    actions_.emplace_back(
        Record{events::Warning{{realm, 0},
                               realm,
                               run_.round(),
                               fmt::format("its site is missing, and the job waits, as secure aggregation "
                                           "reveals no sum of fewer than {} sites",
                                           job_.privacy.threshold.value())}});
  }
}

void Machine::on(const TrainerHeard& heard) {
  const TrainerHeartbeat& heartbeat = heard.heartbeat;
  const TrainerId& id = heartbeat.id;
  sums_.hear(heartbeat);
  if (!tier_.serves(id)) return;
  if (members_.is_revoked(id)) return members_.note_revoked(heartbeat);

  const bool is_gathering = heartbeat.state == TrainerHeartbeat::State::gathering;
  const bool is_running = is_gathering || heartbeat.state == TrainerHeartbeat::State::alive;
  if (is_running && heartbeat.aggregator != heartbeats_.current().incarnation) {
    heartbeats_.send_to(id);
  } else if (is_gathering && may_start_ && id.is_aggregator() && tier_.knows(id)) {
    expected_.hear_gathering(heartbeat, now_);
    const bool is_urgent = phase_ != Phase::gathering || expected_.is_urgent(now_);
    actions_.emplace_back(Notify{id, Handshake{members_.tensors(), is_urgent}});
  }
  members_.hear(heartbeat, now_);
}

void Machine::on(const AggregatorHeard& heard) {
  switch (heartbeats_.sender_of(heard.heartbeat)) {
    case HeartbeatSender::Sender::unrelated:
      return;
    case HeartbeatSender::Sender::self:
      members_.hear_own_heartbeat(now_);
      return expected_.begin_wait(now_);
    case HeartbeatSender::Sender::weaker_rival:  // A heartbeat makes the rival give way at once.
      if (heartbeats_.note_rival(heard.heartbeat.incarnation))
        heartbeats_.broadcast(shards_.all_here(), now_);
      return;
    case HeartbeatSender::Sender::stronger_rival:
      return end(Goodbye::gone, Outcome::failed,
                 fmt::format("another aggregator, at {}, serves job {} on this broker",
                             printable(heard.heartbeat.address), quote(job_.name)));
  }
}

void Machine::on(const Relayed& relayed) {
  std::visit([this](const auto& event) { actions_.emplace_back(Record{event}); }, relayed.event);
}

void Machine::on(const Revoked& revoked) {
  if (members_.revoke(revoked.holders)) expected_.forget_revoked();
}

void Machine::on(const Asked& asked) {
  const auto& [trainer, request, stored] = asked;
  const job::TrainerRole* role = job_.role_in(trainer.realm);
  if (role == nullptr || trainer.is_aggregator() || members_.is_revoked(trainer)) return;
  std::optional<std::string> failure;
  if (const auto* config = std::get_if<ConfigRequest>(&request)) {
    const AggregatorHeartbeat& own = heartbeats_.current();
    if (config->wants_job_file) agents_.forget(trainer.realm);
    actions_.emplace_back(Notify{
        trainer, RunConfig{own.incarnation, own.run, job_.rounds, job_.params, job_.training_for_scripts,
                           hash_of_command(role->command),
                           config->wants_job_file ? std::optional(job_.text_for_sites) : std::nullopt}});
  } else if (const auto* report = std::get_if<SiteNotReady>(&request)) {
    const bool has_begun = resumed_ || phase_ != Phase::gathering;
    const bool has_done_its_part =
        report->state == SiteNotReady::State::exited && run_.is_closing() && is_round_open();
    if (job_.has_programs() && !has_done_its_part)
      failure = agents_.hear(trainer.realm, *report, has_begun ? run_.round() : Round{}, now_);
  } else if (stored) {
    sums_.answer(trainer, *stored);
  } else {
    failure = sums_.hear(trainer, std::get<SumRequest>(request), now_);
  }
  if (failure) fail(*failure);
}

void Machine::on(const Received& received) {
  const auto& [link, message] = received;
  if (const auto* hello = std::get_if<Hello>(&message)) return rounds_.on_hello(link, *hello, now_);
  if (const auto* shard = std::get_if<RegisterShard>(&message)) return shards_.register_shard(link, *shard);
  const std::optional<RingId> ring = links_.ring_on(link);
  if (!ring) {
    actions_.emplace_back(HangUp{link});
    return;
  }
  const Hello& sender = links_.all().at(*ring).hello;
  if (const auto* begun = std::get_if<BeginCommit>(&message)) {
    const UploadId upload{sender.id, sender.incarnation, begun->serial};
    rounds_.on_commit(*ring, begun->base_version, {upload, begun->samples}, now_);
  } else if (const auto* commit = std::get_if<Commit>(&message)) {
    const UploadId upload{sender.id, sender.incarnation, commit->serial};
    rounds_.on_commit(*ring, commit->base_version,
                      {upload, commit->summary.samples(), commit->summary, commit->phases.value_or(Phases{}),
                       commit->bounds},
                      now_);
  } else if (const auto* reply = std::get_if<secure::Reply>(&message); reply != nullptr && secure_) {
    secure_->hear(*ring, *reply);
  }
}

void Machine::on(const Reported& reported) {
  const std::optional<std::uint64_t> shard = shards_.hear(reported);
  if (!shard) return;
  if (const auto* received = std::get_if<UploadReceived>(&reported.report)) {
    rounds_.count_if_whole(members_.ring_of(received->upload.sender), now_);
  } else if (std::holds_alternative<Written>(reported.report)) {
    checkpoints_.note_written();
  } else if (const auto* error = std::get_if<FatalError>(&reported.report)) {
    fail(fmt::format("{} failed: {}", tier_.role().shard_name(*shard), printable(error->cause)));
  }
}

void Machine::on(const LinkLost& lost) {
  links_.lose(lost.link);
  shards_.lose(lost.link);
}

void Machine::on(const CheckpointSaved& /*saved*/) {
  watchdog_.note_shards_done(now_);
  restart_state_.shards_lost = 0;
  const bool was_held_up = checkpoints_.holds_up();
  checkpoints_.note_saved();
  if (was_held_up && !checkpoints_.holds_up()) rounds_.release();
}

// Before its first round an incarnation has no round to finish. If there is a checkpoint, the aggregator
// still hands that model to the trainers that are here.
void Machine::on(const StopRequest& /*request*/) {
  if (run_.only_evaluates() && phase_ == Phase::gathering) return finish_job();
  if (run_.is_closing() || run_.stop_after()) return;
  const bool is_in_round = phase_ == Phase::running;
  const Round last = restart_state_.stop_after.emplace(run_.stop(is_in_round));
  actions_.emplace_back(Record{events::Stopping{last, events::StoppedBy::request}});
  if (is_in_round) return;
  expected_.hurry();
  if (!resumed_) finish_job();
}

void Machine::on(const Handshake& handshake) {
  may_start_ = true;
  if (handshake.urgent) expected_.hurry();
  if (handshake.tensors && !members_.tensors()) members_.fix_tensors(*handshake.tensors);
}

void Machine::on(const InitialWeightsWanted& /*wanted*/) {
  if (phase_ == Phase::idle && !rounds_.parent_round()) fetch_initial_weights();
}

void Machine::on(const ParentRound& parent) {
  rounds_.follow(parent, phase_ == Phase::idle);
  phase_ = Phase::loading;
  shards_.make(Load{.parent_model = parent.model});
}

void Machine::on(const Shutdown& shutdown) {
  end(shutdown.outcome == Outcome::done ? Goodbye::done : Goodbye::gone, shutdown.outcome, shutdown.cause);
}

// From one phase to the next. Each step may change the phase, so each condition is tested afresh.

void Machine::advance() {
  if (phase_ == Phase::ended) return;
  if (const auto& loss = shards_.loss()) return restart(*loss);
  links_.hang_up_on_former_committers();
  rounds_.drop_orphaned_commits(now_);

  if (phase_ == Phase::gathering && has_gathered()) prepare();
  if (phase_ == Phase::fetching || is_round_open()) admit_if_short();
  if (const auto upload = phase_ == Phase::fetching ? initial_weights_.advance(now_) : std::nullopt) {
    phase_ = Phase::loading;
    shards_.make(Load{.initial_weights = upload});
  }
  if (is_round_open()) advance_round();
  if (const auto model = shards_.model(); model && phase_ != Phase::ended)
    tier_.is_root() ? on_model_at_root(*model) : on_model_in_middle(*model);
}

bool Machine::has_gathered() const {
  if (!may_start_ || !members_.listening(now_) || !shards_.all_here()) return false;
  if (expected_.awaits_anyone(now_)) return false;
  return expected_.have_quorum() || (run_.is_closing() && !run_.only_evaluates());
}

void Machine::prepare() {
  assert(phase_ == Phase::gathering);
  if (!members_.tensors()) members_.fix_tensors(job::Tensors(members_.trainers().begin()->second.tensors));
  members_.fix_shards(shards_.addresses());
  sums_.end_gathering();
  phase_ = Phase::preparing;
  shards_.make(Prepare{.tensors = members_.tensors().value()});
  if (!tier_.is_root() || (!resumed_ && !starts_from_init_alone_)) return;
  phase_ = Phase::loading;
  shards_.make(Load{.checkpoint = resumed_ ? std::optional(resumed_->finished) : std::nullopt});
}

void Machine::fetch_initial_weights() {
  phase_ = Phase::fetching;
  initial_weights_.begin(run_.round(), now_);
}

// When the round cannot close with the rings that it has, admitting other rings holds nobody up. A middle
// aggregator that is still short of rings leaves, so that its parent does not wait for it.
void Machine::admit_if_short() {
  const auto is_uncounted = [this](const RingId& ring) { return !rounds_.commits().contains(ring); };
  const auto is_short = [&] {
    const auto working =
        std::ranges::count_if(members_.views(), [&](const auto& entry) { return is_uncounted(entry.first); });
    return rounds_.commits().size() + working < expected_.quorum();
  };
  if (!is_short()) return;
  members_.admit_mid_round(run_.round(), now_, [&](const RingId& ring) {
    return is_uncounted(ring) && !members_.views().contains(ring);
  });
  if (!tier_.is_root() && !run_.is_closing() && is_short())
    end(Goodbye::gone, Outcome::again, "too few of its trainers are left for a quorum");
}

void Machine::advance_round() {
  rounds_.invite(expected_.quorum(), now_);
  // A stop does not wait for trainers to be started again.
  const bool stops_short = run_.stop_after() && !run_.is_closing() && !rounds_.is_held_up() &&
                           watchdog_.without_quorum(now_) > job_.failure_timeout;
  if (!stops_short && !rounds_.is_complete(expected_.quorum(), now_))
    return rounds_.aggregate_provisionally(expected_.quorum());
  if (!rounds_.secure_commits(now_)) return;
  if (run_.is_closing() && tier_.is_root()) return finish_job();
  if (const auto why_unchanged = rounds_.close(expected_.quorum()))
    tier_.is_root() ? finish_round(why_unchanged) : pass_round_up({});
}

void Machine::on_model_at_root(const ModelReady& model) {
  if (phase_ == Phase::preparing) {
    fetch_initial_weights();
  } else if (phase_ == Phase::loading) {
    if (resumed_ && model.digests != resumed_->digests)
      return fail("the shards did not read what the checkpoint holds");
    rounds_.note_model(model.magnitudes);
    run_.start_from(model.digests);
    job::Settings settings = heartbeats_.current().settings;
    settings.merge(job::settings_in(job_.training_for_scripts, "training"));
    actions_.emplace_back(Record{events::Start{shards_.take_traffic(), run_.round(), resumed_.has_value(),
                                               job_.rounds, events::JsonObject{job_.params}, settings}});
    open_round({}, !resumed_, true);
  } else if (rounds_.state() == RoundState::aggregating) {
    if (!model.finite && secure_) {
      rounds_.discard_sum();
      return finish_round(
          "the sum is beyond the bounds that its sites announced, or would put NaN or Inf into the model");
    }
    if (!model.finite) {
      return fail(
          fmt::format("round {} would put NaN or Inf into the model or its optimiser's state, so it is "
                      "neither sent nor saved; "
                      "lower the learning rate or widen the parameters' type",
                      run_.round().value));
    }
    rounds_.note_model(model.magnitudes);
    rounds_.note_counted();
    run_.note_aggregation(rounds_.commits(), model.digests.model);
    finish_round(std::nullopt);
  }
}

void Machine::on_model_in_middle(const ModelReady& model) {
  const std::optional<ParentRound>& parent = rounds_.parent_round();
  if (phase_ == Phase::loading) rounds_.note_model(model.magnitudes);
  if (phase_ == Phase::preparing) {
    phase_ = Phase::idle;
    for_parent_.tensors = members_.tensors();
    for_parent_.columns = members_.columns();
    for_parent_.config = members_.config();
  } else if (phase_ == Phase::loading && !parent) {
    phase_ = Phase::idle;
    for_parent_.initial_weights = model.update;
  } else if (phase_ == Phase::loading) {
    run_.follow(parent.value().base_version, model.digests.frozen);
    open_round({}, false, true);
  } else if (rounds_.state() == RoundState::aggregating) {
    pass_round_up(model.update);
  }
}

// The committers download the model while its checkpoint is written. `new_events` are those of the round
// before.
void Machine::open_round(std::vector<events::Event> new_events, bool has_checkpoint, bool has_new_model) {
  phase_ = Phase::running;
  rounds_.open(has_new_model, now_);
  if (has_checkpoint) {
    checkpoints_.save({rounds_.progress(), members_.tensors().value(), std::move(new_events), now_},
                      rounds_.policy().waits_for_checkpoint(run_.base_version()));
  } else {
    checkpoints_.record(std::move(new_events), now_);
  }
  rounds_.offer(expected_.quorum(), now_);
}

void Machine::finish_round(const std::optional<std::string>& why_unchanged) {
  assert(tier_.is_root());
  if (!run_.base_version().ends_round()) {
    rounds_.note_fragment(why_unchanged);
    run_.next_fragment();
    return open_round({}, false, !why_unchanged);
  }
  const Round finished = run_.round();
  std::vector<events::Event> new_events = run_.take_evaluations(rounds_.commits());
  events::RoundEnd event = rounds_.take_round_event(now_);
  const std::optional<std::string> why_idle =
      run_.has_trained_in_round() ? std::nullopt
                                  : std::optional(why_unchanged.value_or("no fragment has counted"));
  event.note = why_idle ? *why_idle + ", so the model is unchanged" : why_unchanged;
  new_events.emplace_back(std::move(event));

  if (auto stopping = run_.stop_if_due(rounds_.commits())) new_events.emplace_back(*std::move(stopping));
  if (const auto cause = reason_to_fail(why_idle)) {
    checkpoints_.record(std::move(new_events), now_);
    return fail(*cause);
  }

  run_.next_round();
  open_round(std::move(new_events), run_.is_closing() || finished.value % job_.checkpoint_every == 0,
             !why_unchanged);
}

std::optional<std::string> Machine::reason_to_fail(const std::optional<std::string>& why_unchanged) {
  if (run_.stop_after() || (!why_unchanged && !tier_.role().best)) return std::nullopt;
  const bool had_everyone = expected_.absent(false, now_).empty();
  const bool has_all_sites = had_everyone && rounds_.commits().size() == members_.views().size();
  if (auto fault = run_.best().fault_in(rounds_.commits(), run_.round(), has_all_sites)) return fault;
  if (!why_unchanged) return std::nullopt;
  return run_.idle_guard().count({*why_unchanged, run_.is_last(run_.round()), had_everyone},
                                 rounds_.policy().most_idle_rounds());
}

void Machine::pass_round_up(const UpdateId& mean) {
  assert(!tier_.is_root());
  phase_ = Phase::idle;
  rounds_.end_round();
  for_parent_.summary = summary_of(rounds_.commits());
  for_parent_.update = mean;
}

// Ending.

void Machine::restart(const ShardCoordinator::Loss& loss) {
  constexpr int most_losses_without_checkpoint = 3;
  const std::string shard = tier_.role().shard_name(loss.shard);
  if (restart_state_.shards_lost++ == 0) restart_state_.first_loss = now_;
  if (restart_state_.shards_lost > most_losses_without_checkpoint &&
      now_ - restart_state_.first_loss > job_.abandon_timeout) {
    return fail(fmt::format(
        "gave up after losing a shard {} times in {:g} s without a checkpoint (abandon_timeout_s); "
        "the last was {}: {}",
        restart_state_.shards_lost, job::in_seconds(job_.abandon_timeout), shard, loss.cause));
  }
  std::vector<TrainerId>& trainers = restart_state_.trainers.emplace();
  for (const auto& [id, trainer] : members_.trainers()) trainers.push_back(id);
  actions_.emplace_back(Record{events::Restart{run_.round(), shard, loss.cause}});
  end(Goodbye::gone, Outcome::again, loss.cause);
}

void Machine::finish_job() {
  for (events::Event& eval : run_.take_evaluations(rounds_.commits()))
    actions_.emplace_back(Record{std::move(eval)});
  if (is_round_open() && run_.only_evaluates() && !run_.has_evaluated())
    return fail("the job has 0 rounds, and no site has evaluated the model; give join an evaluate function");
  if (const auto cause = is_round_open() ? reason_to_fail({}) : std::nullopt) return fail(*cause);
  const std::optional<BestModel>& best = run_.best().best();
  if (best) actions_.emplace_back(SaveBest{*best});
  if (const auto why_none = run_.best().why_none()) actions_.emplace_back(Log{*why_none});
  const Round last = run_.round().previous();
  actions_.emplace_back(
      Record{events::Done{shards_.take_traffic(), last, events::hash_text(run_.first_hash()),
                          run_.participation().rounds(), best ? std::optional(best->round) : std::nullopt}});
  end(Goodbye::done, Outcome::done, cause_of_end(run_, resumed_ && resumed_->finished == last));
}

// The job outlives a middle aggregator, whose trainers wait for it to be started again.
void Machine::fail(const std::string& cause) {
  if (!tier_.is_root()) return end(Goodbye::gone, Outcome::failed, cause);
  const Round round = rounds_.is_held_up() ? run_.round().previous() : run_.round();
  actions_.emplace_back(Record{events::Failed{round, cause}});
  end(Goodbye::failed, Outcome::failed, cause);
}

void Machine::end(AggregatorHeartbeat::State state, Outcome outcome, const std::string& cause) {
  phase_ = Phase::ended;
  rounds_.end_round();
  heartbeats_.say_goodbye(state, cause);
  if (state != Goodbye::gone)
    shards_.shut_down(outcome, outcome == Outcome::done ? cause : "the job failed: " + cause);
  actions_.emplace_back(Exit{outcome, cause});
}

// Status.

bool Machine::waits_for_shards() const {
  if (phase_ == Phase::preparing || phase_ == Phase::loading) return true;
  return rounds_.state() == RoundState::aggregating || rounds_.is_held_up();
}

std::vector<std::string> Machine::waiting_for() const {
  if (!members_.listening(now_)) return {"broker"};
  if (waits_for_shards()) {
    const std::vector<std::string> busy = is_round_open() ? shards_.still_writing() : shards_.still_making();
    return busy.empty() ? std::vector{tier_.name()} : busy;
  }
  if (phase_ == Phase::idle) return {};
  std::vector<std::string> names = shards_.missing();
  if (const std::vector<TrainerId> awaited = sums_.awaited(now_); !awaited.empty()) {
    std::ranges::transform(awaited, std::back_inserter(names), &TrainerId::text);
    return names;
  }
  const std::set<RingId> masking = secure_ && is_round_open() ? secure_->awaited() : std::set<RingId>{};
  for (const auto& [ring, view] : members_.views()) {
    if (is_round_open() && !rounds_.owes_commit(ring) && !masking.contains(ring)) continue;
    std::ranges::move(holding_up(view, members_), std::back_inserter(names));
  }
  if (const bool is_gathering = phase_ == Phase::gathering; is_gathering || names.empty())
    std::ranges::move(expected_.absent(is_gathering, now_), std::back_inserter(names));
  for (const TrainerId& id : sums_.callers()) std::erase(names, id.text());
  return names;
}

Roster Machine::roster() const {
  Roster roster = roster_of(tier_, members_, expected_, now_);
  roster.waiting_for = waiting_for();
  return roster;
}

std::optional<Ending> Machine::ending() const {
  return ending_of(job_, heartbeats_.current(), run_, roster());
}

}  // namespace fedring::roles::aggregator
