#include "roles/trainer/machine.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::trainer {

using Outcome = Exit::Outcome;

job::Sync sync_of(const job::Job& job, const TrainerId& id, const job::Tensors& tensors,
                  const std::optional<GroupIdentity>& group) {
  if (group && group->syncs_gradients) return job::Sync::weights;
  if (job::has_ring_tables(tensors)) return job::Sync::gradients;
  return RingId::of(id, job).alone ? job::Sync::weights : job.role_in(id.realm)->ring.value();
}

namespace {

RingMember::Options ring_options_of(const job::Job& job, const Identity& self) {
  const std::optional<GroupIdentity>& group = self.capabilities.group;
  return {sync_of(job, self.id, self.tensors, group),
          job.compression != job::Compression::none || job.privacy.is_on(), group};
}

}  // namespace

Machine::Machine(const job::Job& job, Identity self, UpdateId initial_weights, OptimizerState state, Time now,
                 secure::Means means)
    : job_(job),
      means_(means),
      may_fall_back_(!self.id.is_aggregator() && !job.role_in(self.id.realm)->ring_settings.backend),
      now_(now),
      initial_weights_(std::move(initial_weights)),
      aggregator_(job, self.id, now),
      membership_(std::move(self), aggregator_, now, actions_),
      ring_(ring_options_of(job, membership_.self()), membership_.self().tensors, std::move(state), actions_),
      stalls_(job, now) {}

Actions Machine::handle(const Input& input, Time now) {
  if (has_ended_) return {};
  const Duration gap = now - std::exchange(now_, now);
  ring_.spend(gap);
  if (job_.streaming) hold_ups_.spend(gap, streaming_phase());
  aggregator_.discount(time_frozen(gap));
  std::visit([this](const auto& alternative) { this->on(alternative); }, input);
  if (!has_ended_) advance();
  return std::exchange(actions_, {});
}

void Machine::advance() {
  if (committer_) {
    if (initial_weights_ && std::exchange(initial_weights_wanted_, false))
      actions_.emplace_back(Tell{InitialWeights{}, initial_weights_});
    if (const auto offer = committer_->offer())
      ring_.offer(*offer, committer_->model(), committer_->cutoff());
    committer_->drop_model_of(ring_.base_version());
    if (const auto& pending = ring_.pending_result())
      committer_->begin_commit(ring_.base_version(), *pending);
    if (ring_.is_result_inherited()) shared_round_ = ring_.base_version().round;
    if (const Result* result = ring_.result())
      committer_->commit(ring_.base_version(), *result, phases(), ring_.reduced_from().value_or(now_),
                         {shared_round_ == ring_.base_version().round, configs_[ring_.base_version().run]});
  } else if (membership_.view() && ring_.past_sums()) {
    shared_round_ = ring_.base_version().round;
  }
  ring_.advance(now_);
  membership_.set_past_sums(ring_.past_sums());
  if (ring_.base_version().round) initial_weights_.reset();
}

double Phases::* Machine::streaming_phase() const {
  if (!ring_.is_blocked()) return &Phases::train;
  if (committer_ && committer_->is_uploading()) return &Phases::upload;
  return ring_.result() == nullptr && ring_.base_version().round ? &Phases::allreduce : &Phases::wait;
}

Phases Machine::phases() {
  if (!job_.streaming) return ring_.phases();
  return ring_.base_version().ends_round() ? hold_ups_.of_round(ring_.base_version()) : Phases{};
}

TrainerHeartbeat Machine::will() const {
  return {membership_.self().id, membership_.self().incarnation, TrainerHeartbeat::State::lost};
}

Actions Machine::apply(job::Tensors tensors, std::optional<job::Columns> columns,
                       std::optional<job::ConfigFiles> config) {
  membership_.set_model(std::move(tensors), columns, std::move(config));
  announce();
  return std::exchange(actions_, {});
}

Actions Machine::offer_initial_weights(const UpdateId& weights) {
  initial_weights_ = weights;
  advance();
  return std::exchange(actions_, {});
}

Actions Machine::describe(Roster below, bool able) {
  if (membership_.set_below(std::move(below), able)) announce();
  return std::exchange(actions_, {});
}

void Machine::on(const Tick& /*tick*/) {
  if (membership_.is_due(ring_.training(), now_)) announce();
  if (committer_) committer_->tick(now_);

  if (group_ends_ && now_ >= group_ends_->first) {
    return exit(ring_.has_final_model() ? Exit{Outcome::done, "the job is done"}
                                        : Exit{Outcome::failed, group_ends_->second});
  }
  if (const auto stall = stalls_.tick(ring_.training(), ring_.awaits_disk(), now_))
    return exit({Outcome::failed, *stall});
  const char* missing = membership_.has_broker() ? "aggregator" : "broker";
  if (const auto reason = aggregator_.reason_to_give_up(missing, now_)) return exit(*reason);

  const bool is_silent = aggregator_.is_silent(now_);
  const bool has_finished = ring_.base_version().closing && ring_.result() != nullptr;
  if (is_silent && has_finished)
    return exit({Outcome::done, "the job is done"});  // Only the goodbye went missing.
  if (is_silent && !has_logged_silence_)
    actions_.emplace_back(Log{fmt::format("waiting for the {}", missing)});
  has_logged_silence_ = is_silent;
}

void Machine::on(const BrokerUp& /*up*/) {
  membership_.set_has_broker(true);
  announce();
}

void Machine::on(const Noticed& input) {
  std::visit([this](const auto& notice) { this->on(notice); }, input.notice);
}

void Machine::on(const AggregatorHeartbeat& heartbeat) {
  const bool is_parent = aggregator_.is_parent(heartbeat);
  const auto is_followed = [&] {
    return is_parent && heartbeat.incarnation == aggregator_.followed().incarnation;
  };
  if (is_parent && !is_followed() && aggregator_.is_superseded_by(heartbeat, ring_.base_version().run, now_))
    follow(heartbeat);
  if (has_ended_) return;
  aggregator_.hear(heartbeat, now_);
  if (!is_parent && heartbeat.realm.empty()) hear_root(heartbeat);
  if (!is_followed()) return;

  const bool is_serving = heartbeat.state == AggregatorHeartbeat::State::serving;
  if (is_serving && membership_.is_due_soon(ring_.training(), now_)) announce();
  exit_if_ended(heartbeat);
}

// For a trainer below a middle aggregator. The trainer's job file may name a middle aggregator that the job
// does not have. So until the trainer has heard a middle aggregator, it compares its settings with the
// root's.
void Machine::hear_root(const AggregatorHeartbeat& heartbeat) {
  const bool follows_none = !aggregator_.followed().incarnation;
  if (follows_none && heartbeat.state == AggregatorHeartbeat::State::serving) {
    if (const auto disagreement = aggregator_.disagreement_with(heartbeat))
      return exit(*disagreement, TrainerHeartbeat::State::declined);
  }
  if (follows_none || heartbeat.run == aggregator_.followed().run) exit_if_ended(heartbeat);
}

// The ring is left as it is, so a healthy ring keeps training while the aggregator restarts.
void Machine::follow(const AggregatorHeartbeat& heartbeat) {
  aggregator_.follow(heartbeat);
  membership_.leave_view();
  stop_committing();
  if (const auto disagreement = aggregator_.disagreement_with(heartbeat))
    return exit(*disagreement, TrainerHeartbeat::State::declined);
  if (const RunId own_run = ring_.base_version().run; own_run && own_run != heartbeat.run) {
    return exit({Outcome::failed,
                 "the aggregator started the job afresh rather than resuming it with the same --out; "
                 "to join it, move this trainer's saved state away and start the trainer again"});
  }
  announce();
}

void Machine::exit_if_ended(const AggregatorHeartbeat& heartbeat) {
  if (heartbeat.state == AggregatorHeartbeat::State::failed) {
    exit({Outcome::failed, "the job failed: " + printable(heartbeat.cause)});
  } else if (heartbeat.state == AggregatorHeartbeat::State::done) {
    exit({Outcome::done, ring_.base_version().closing
                             ? "the job is done"
                             : "the job is done, and this trainer came too late to get the final model"});
  }
}

void Machine::on(const Ending& ending) {
  if (auto line = aggregator_.hear(ending, now_)) actions_.emplace_back(*std::move(line));
}

void Machine::on(const View& view) {
  if (view.aggregator != aggregator_.followed().incarnation) return;
  if (!membership_.is_new(view)) return take_nccl_id(view.number, view.nccl_id);
  const bool was_member = membership_.view().has_value();
  const std::optional<Rank> rank = membership_.take(view);
  if (!rank) {
    if (was_member) actions_.emplace_back(Log{"dropped from the ring; asking to join again"});
    if (!view.members.empty()) shared_round_ = ring_.base_version().round;
    stop_committing();
    ring_.leave();
    return announce();
  }

  if (!was_member) announce();  // The channel manager gives a joiner little time to answer.
  ring_.join(view, *rank);
  if (!view.nccl_id.empty()) actions_.emplace_back(SetNcclId{view.nccl_id});
  if (rank != view.committer) {
    stop_committing();
  } else if (committer_) {
    committer_->change_view(view);
  } else {
    committer_.emplace(job_, means_, membership_.self().id, membership_.self().incarnation, view,
                       ring_.newest_model(), actions_);
  }
  actions_.emplace_back(Log{fmt::format("in a ring of {} from round {}; {} commits", view.members.size(),
                                        view.round.value, view.committing().id.text())});
}

void Machine::on(const Refusal& refusal) {
  if (refusal.trainer != membership_.self().incarnation) return;
  exit({refusal.bad_input ? Outcome::bad_input : Outcome::failed,
        "the aggregator refused this trainer: " + printable(refusal.cause)});
}

// Only the channel manager may change a ring, so all that a member does about a broken link is to report it.
void Machine::on(const RingBroke& broke) {
  if (membership_.note_fault(broke)) announce();
}

// The other rank may have ended because the job has, and this rank may be about to hear so too.
void Machine::on(const GroupBroke& broke) {
  if (group_ends_) return;
  group_ends_ = {now_ + reconnect_time,
                 "its process group has lost a rank, so all ranks must start again: " + broke.cause};
}

// A ring that cannot fall back to another back end tries NCCL again for as long as it can.
void Machine::on(const NcclLost& lost) {
  if (may_fall_back_ && lost.extent != NcclLost::Extent::gpu) {
    membership_.lose_nccl(lost.cause);
    announce();
  } else if (lost.extent == NcclLost::Extent::communicator) {
    actions_.emplace_back(Warn{lost.cause + "; the ring tries a new communicator"});
  } else {
    exit({.outcome = Outcome::stopped, .cause = lost.cause, .is_stuck = true});
  }
}

void Machine::take_nccl_id(ViewNumber view, const std::string& id) {
  if (!membership_.take_nccl_id(view, id)) return;
  actions_.emplace_back(SetNcclId{id});
  announce();
}

void Machine::on(const Told& told) {
  if (!committer_) return;
  aggregator_.note_alive(now_);
  if (const auto* open = std::get_if<Open>(&told.message)) {
    hold_ups_.note_download(told.download_time);
    committer_->on(*open, told, now_);
  } else if (const auto* release = std::get_if<Release>(&told.message)) {
    committer_->on(*release);
  } else if (const auto* receipt = std::get_if<Receipt>(&told.message)) {
    committer_->on(*receipt, now_);
  } else if (const auto* request = std::get_if<secure::Request>(&told.message)) {
    committer_->on(*request);
  } else if (std::holds_alternative<InitialWeightsRequest>(told.message)) {
    initial_weights_wanted_ = true;
  }
}

void Machine::on(const UplinkLost& lost) {
  initial_weights_wanted_ = false;
  if (committer_) committer_->on(lost, now_);
}

void Machine::stop_committing() {
  if (committer_) actions_.emplace_back(HangUp{});
  committer_.reset();
  initial_weights_wanted_ = false;
}

void Machine::exit(const Exit& how, TrainerHeartbeat::State goodbye) {
  membership_.announce(goodbye, how.cause, ring_.training(), now_);
  actions_.emplace_back(how);
  has_ended_ = true;
}

}  // namespace fedring::roles::trainer
