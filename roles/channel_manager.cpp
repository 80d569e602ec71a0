#include "roles/channel_manager.hpp"

#include <fmt/core.h>

#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {
namespace {

using std::chrono::milliseconds;

/// A broker that shuts down sends every will. This is time enough to notice that it was the broker that left.
constexpr Duration will_grace = milliseconds(200);
/// After an outage trainers come back one by one, and Paho can take two seconds to notice a new connection.
constexpr Duration return_to_broker = milliseconds(3000);
/// Most broken rings are explained by a death, and mended by the view that follows it.
constexpr Duration repair_delay = milliseconds(500);
constexpr int repairs_before_expelling = 2;
/// A joiner that has frozen while pending must not cost running rings a whole failure timeout.
constexpr Duration probation = milliseconds(1000);
constexpr int most_doublings = 6;
constexpr const char* revoked = "its kit has been revoked";

Duration bench_time(const job::Job& job, int times_before) {
  return (job.failure_timeout + reconnect_time) * (2 << std::min(times_before, most_doublings));
}

std::string replaced(const TrainerId& id) { return fmt::format("a newer process runs as {}", id.text()); }

}  // namespace

bool ChannelManager::commits(const TrainerId& id, Incarnation incarnation) const {
  const auto view = views_.find(ring_of(id));
  return view != views_.end() && view->second.committing().id == id &&
         view->second.committing().incarnation == incarnation;
}

void ChannelManager::hear(const Presence& presence, Time now) {
  const auto known = trainers_.find(presence.id);
  const bool current = known != trainers_.end() && known->second.member.incarnation == presence.incarnation;
  switch (presence.state) {
    case Presence::State::alive:
      if (presence.aggregator == incarnation_) hear_alive(presence, now);
      return;
    case Presence::State::gathering:
      return;
    case Presence::State::lost:
      if (!current) return;
      known->second.lost = true;
      known->second.expires = std::min(known->second.expires, now + will_grace);
      return;
    case Presence::State::left:
      if (!current) return;
      ended_[presence.id] = presence.incarnation;
      if (presence.id.is_aggregator()) ++departures_[presence.id];
      return drop({{presence.id, "it left: " + presence.cause}});
    case Presence::State::declined:
      if (presence.aggregator == incarnation_)
        record_rejection({presence.id, presence.incarnation}, presence.cause);
      return;
  }
}

void ChannelManager::hear_alive(const Presence& presence, Time now) {
  const auto known = trainers_.find(presence.id);
  if (known != trainers_.end() && known->second.member.incarnation == presence.incarnation) {
    hear_again(known->second, presence, now);
  } else if (known != trainers_.end() && presence.incarnation < known->second.member.incarnation) {
    refuse({presence.id, presence.incarnation}, false, replaced(presence.id));
  } else if (presence.tensors) {
    enrol(presence, *presence.tensors, now);
  } else {
    fence_out(presence.id);
  }
}

void ChannelManager::hear_again(Trainer& trainer, const Presence& presence, Time now) {
  if (presence.sequence <= trainer.sequence) return;
  trainer.sequence = presence.sequence;
  trainer.heard = now;
  trainer.expires = now + job_.failure_timeout;
  trainer.lost = false;
  trainer.on_probation = false;
  trainer.training = presence.training;
  trainer.below = presence.below;
  trainer.able = presence.able;
  if (!trainer.admitted) {
    if (presence.view) fence_out(presence.id);
    return;
  }
  View& view = views_.at(ring_of(presence.id));
  if (presence.view != view.number || (presence.nccl_id.empty() && !view.nccl_id.empty()))
    actions_.emplace_back(Notify{presence.id, view});
  pass_on_nccl_id(view, presence);
  if (presence.fault && presence.fault->view == view.number) note_fault(presence.id, *presence.fault, now);
  if (presence.equipment && presence.equipment->nccl_fault)
    note_lost_nccl(trainer, *presence.equipment->nccl_fault);
}

void ChannelManager::note_lost_nccl(Trainer& trainer, const std::string& fault) {
  if (trainer.equipment.nccl_fault) return;
  trainer.equipment.nccl_fault = fault;
  publish_view(ring_of(trainer.member.id));
}

void ChannelManager::note_commit(const TrainerId& committer) {
  departures_.erase(committer);
  if (const auto state = repairs_.find(ring_of(committer)); state != repairs_.end())
    state->second.has_committed = true;
}

bool ChannelManager::shut_out(const std::set<job::Principal>& holders) {
  if (holders == shut_out_) return false;
  shut_out_ = holders;
  std::vector<std::pair<TrainerId, std::string>> causes;
  for (const auto& [id, trainer] : trainers_) {
    if (is_shut_out(id)) causes.emplace_back(id, revoked);
  }
  drop(causes);
  return true;
}

void ChannelManager::turn_away(const Presence& presence) {
  if (presence.state != Presence::State::alive || histories_[presence.id].incarnation == presence.incarnation)
    return;
  histories_[presence.id] = {presence.incarnation};
  actions_.emplace_back(Record{events::Rejected{presence.id, presence.id.realm, round_, revoked}});
}

std::optional<job::Columns> ChannelManager::columns() const {
  const auto first = std::ranges::find_if(
      trainers_, [](const auto& entry) { return entry.second.equipment.columns.has_value(); });
  return columns_ || first == trainers_.end() ? columns_ : first->second.equipment.columns;
}

void ChannelManager::pass_on_nccl_id(View& view, const Presence& presence) {
  if (presence.view != view.number || presence.id != view.members.front().id || presence.nccl_id.empty() ||
      !view.nccl_id.empty())
    return;
  view.nccl_id = presence.nccl_id;
  for (const Member& member : std::span(view.members).subspan(1))
    actions_.emplace_back(Notify{member.id, view});
}

// It was dropped and does not know. An empty view tells it so, and it will apply again.
void ChannelManager::fence_out(const TrainerId& id) {
  last_view_ = last_view_.next();
  actions_.emplace_back(Notify{id, View{incarnation_, last_view_, round_}});
}

void ChannelManager::enrol(const Presence& presence, const job::Tensors& tensors, Time now) {
  const TrainerId& id = presence.id;
  const Equipment equipment = presence.equipment.value_or(Equipment{});
  const Member member{id, presence.incarnation, presence.address, equipment.host};
  if (const auto cause = objection(id, tensors, equipment)) return refuse(member, true, *cause);
  if (const auto last = ended_.find(id); last != ended_.end() && last->second == presence.incarnation) {
    actions_.emplace_back(Notify{id, Refusal{presence.incarnation, false, "it was replaced, or it left"}});
    return;
  }
  if (const auto old = trainers_.find(id); old != trainers_.end()) {
    actions_.emplace_back(Notify{id, Refusal{old->second.member.incarnation, false, replaced(id)}});
    ended_[id] = old->second.member.incarnation;
    drop({{id, replaced(id)}});
  }
  if (History& history = histories_[id]; history.incarnation != presence.incarnation)
    history = {presence.incarnation};
  // One that its own trainers cannot reach would come back again and again, and hold up a round each time.
  if (const auto left = departures_.find(id); left != departures_.end() && left->second > 1)
    histories_[id].benched_until = now + bench_time(job_, left->second - 2);
  trainers_[id] = {.member = member,
                   .sequence = presence.sequence,
                   .heard = now,
                   .expires = now + job_.failure_timeout,
                   .tensors = tensors_ ? job::Tensors{} : tensors,
                   .equipment = equipment,
                   .below = presence.below,
                   .able = presence.able};
  actions_.emplace_back(Record{events::Join{id, id.realm, round_}});
}

std::vector<Equipped> ChannelManager::equipped(const RingId& ring,
                                               const std::function<bool(const Trainer&)>& wanted) const {
  std::vector<Equipped> found;
  const auto end = trainers_.upper_bound({ring.realm, ring.alone.value_or(job::max_trainer_index)});
  for (auto each = trainers_.lower_bound({ring.realm, ring.alone.value_or(0)}); each != end; ++each) {
    if (wanted(each->second)) found.push_back({each->first, each->second.equipment});
  }
  return found;
}

std::optional<std::string> ChannelManager::objection(const TrainerId& id, const job::Tensors& tensors,
                                                     const Equipment& equipment) const {
  if (!tier_.knows(id))
    return fmt::format("the job has no {}realm {}", id.is_aggregator() ? "aggregator for " : "",
                       quote(id.realm));
  const auto in_realm = std::distance(trainers_.lower_bound({id.realm, 0}),
                                      trainers_.upper_bound({id.realm, job::max_trainer_index}));
  const bool full =
      static_cast<std::size_t>(in_realm) >= job::most_in_a_realm || trainers_.size() >= job::most_trainers;
  if (full && !trainers_.contains(id)) {
    return fmt::format("a realm has room for {} trainers, and a job for {}", job::most_in_a_realm,
                       job::most_trainers);
  }
  std::vector<Equipped> ring =
      equipped(ring_of(id), [&](const Trainer& mate) { return mate.member.id != id; });
  ring.push_back({id, equipment});
  if (auto fault = id.is_aggregator() ? std::nullopt : misfit(*job_.role_in(id.realm), ring)) return fault;
  if (auto fault = id.is_aggregator() ? job::fault_in(tensors) : job::fault_in(tensors, job_, id))
    return fault;
  if (const auto known = equipment.columns ? columns() : std::nullopt) {
    if (auto difference = job::difference(equipment.columns.value(), *known)) return difference;
  }
  if (tensors_) return job::difference_from_job(tensors, *tensors_);
  if (const std::uint64_t share = job::dense_bytes(tensors) / tier_.role().shards; share > memory_) {
    return fmt::format("a shard's part of its model is {}, and the aggregator's machine has {} of memory",
                       byte_size(share), byte_size(memory_));
  }
  const auto unlike = init_ ? job::difference_in_file(*init_, tensors) : std::nullopt;
  return unlike ? std::optional("model.init does not fit its model: in the file, " + *unlike) : std::nullopt;
}

void ChannelManager::fix_tensors(const job::Tensors& tensors) {
  tensors_ = tensors;
  std::vector<std::pair<Member, std::string>> misfits;
  for (auto& [id, trainer] : trainers_) {
    if (const auto cause = job::difference_from_job(trainer.tensors, tensors))
      misfits.emplace_back(trainer.member, *cause);
    trainer.tensors = {};
  }
  for (const auto& [member, cause] : misfits) refuse(member, true, cause);
}

void ChannelManager::refuse(const Member& member, bool bad_input, const std::string& cause) {
  actions_.emplace_back(Notify{member.id, Refusal{member.incarnation, bad_input, cause}});
  record_rejection(member, cause);
  const auto known = trainers_.find(member.id);
  if (known != trainers_.end() && known->second.member.incarnation == member.incarnation) {
    drop({{member.id, "it was refused"}});
  }
}

void ChannelManager::record_rejection(const Member& member, const std::string& cause) {
  if (ended_.size() > 2 * job::most_trainers) ended_.clear();  // Only strangers can make it this long.
  if (std::exchange(ended_[member.id], member.incarnation) == member.incarnation) return;
  actions_.emplace_back(Record{events::Rejected{member.id, member.id.realm, round_, cause}});
}

void ChannelManager::hear_own_beacon(Time now) {
  if (!listening(now)) {
    for (auto& [id, trainer] : trainers_) trainer.expires = now + job_.failure_timeout + return_to_broker;
    repairs_.clear();
  }
  echo_ = now;
}

void ChannelManager::tick(Time now) {
  if (!listening(now)) return;
  std::vector<std::pair<TrainerId, std::string>> dead;
  for (const auto& [id, trainer] : trainers_) {
    if (now < trainer.expires) continue;
    dead.emplace_back(id, cause_of_expiry(trainer));
    if (trainer.on_probation) ++histories_[id].probations_failed;
  }
  drop(dead);
  for (auto& [ring, state] : repairs_) {
    if (state.due && now >= *state.due) repair(ring, state, now);
  }
}

std::string ChannelManager::cause_of_expiry(const Trainer& trainer) const {
  if (trainer.lost) return "its connection to the broker closed";
  if (trainer.on_probation) return "it did not answer when it was admitted";
  return fmt::format("it was silent for {:g} s", job::in_seconds(job_.failure_timeout));
}

void ChannelManager::note_fault(const TrainerId& reporter, const RingFault& fault, Time now) {
  Repair& state = repairs_[ring_of(reporter)];
  if (state.due) return;
  // A link that drops packets takes a failure timeout to show it. Breaks much further apart are unrelated.
  // NCCL, which names no peer, may take far longer to fail, so its faults are related until the ring commits.
  const bool is_long_ago = now - state.last > 3 * (job_.failure_timeout + reconnect_time + repair_delay);
  if (is_long_ago && (fault.peer != reporter || state.has_committed)) state.attempts = 0;
  state = {state.attempts, now, now + repair_delay, reporter, fault};
}

// Both ends are alive, so the link between them is at fault. New connections may cure it. If they do not,
// one end has to go: the one with more broken links to its name, or else the later arrival.
void ChannelManager::repair(const RingId& ring, Repair& state, Time now) {
  const auto peer = trainers_.find(state.fault.peer);
  const bool is_mate = peer != trainers_.end() && peer->second.admitted && ring_of(peer->first) == ring;
  const std::string other = state.fault.peer == state.reporter ? "its ring" : state.fault.peer.text();
  const std::string cause = fmt::format("the link between {} and {} keeps failing: {}", state.reporter.text(),
                                        other, state.fault.cause);
  if (is_mate) {
    ++histories_[state.reporter].broken_links;
    ++histories_[state.fault.peer].broken_links;
  }
  if (++state.attempts <= repairs_before_expelling || !is_mate) {
    actions_.emplace_back(Log{fmt::format("{} lost its link to {}: {}; forming the ring again",
                                          state.reporter.text(), other, state.fault.cause)});
    return publish_view(ring);
  }
  const bool may_fall_back =
      views_.at(ring).backend == job::Backend::nccl && !job_.role_in(ring.realm)->ring_settings.backend;
  if (may_fall_back && state.fault.peer == state.reporter) {  // Only NCCL's own errors name no other member.
    trainers_.at(state.reporter).equipment.nccl_fault = "keeps failing with " + state.fault.cause;
    state.attempts = 0;
    return publish_view(ring);
  }
  forgive_old_failures(state.reporter, now);
  forgive_old_failures(state.fault.peer, now);
  // A ring of one has no links, so the fault is in the member's own NCCL, and no later view can mend it.
  if (const std::vector<Member>& members = views_.at(ring).members;
      members.size() == 1 && ++histories_[state.reporter].failures_alone > repairs_before_expelling) {
    return refuse(members.front(), false, "it keeps failing in a ring of one: " + state.fault.cause);
  }
  const auto suspicion = [&](const TrainerId& id) {
    return std::tuple(histories_[id].broken_links, trainers_.at(id).since, id);
  };
  expel(std::ranges::max(state.reporter, state.fault.peer, {}, suspicion), cause, now);
}

// A trainer is forgiven once it has stayed for as long as the longest wait after an expulsion.
void ChannelManager::forgive_old_failures(const TrainerId& id, Time now) {
  History& history = histories_[id];
  if (now - history.benched_until > bench_time(job_, most_doublings))
    history.expulsions = history.failures_alone = 0;
}

void ChannelManager::expel(const TrainerId& id, const std::string& cause, Time now) {
  History& history = histories_[id];
  history.benched_until = now + bench_time(job_, history.expulsions++);
  drop({{id, cause}});
}

void ChannelManager::drop(const std::vector<std::pair<TrainerId, std::string>>& causes) {
  std::set<RingId> changed;
  for (const auto& [id, cause] : causes) {
    if (trainers_.at(id).admitted) changed.insert(ring_of(id));
    trainers_.erase(id);
    actions_.emplace_back(Record{events::Leave{id, id.realm, round_, cause}});
  }
  for (const RingId& ring : changed) publish_view(ring);
}

// Rounds go back when a middle aggregator's parent resumes from an older checkpoint.
void ChannelManager::admit(Round round, Time now, const std::function<bool(const RingId&)>& busy) {
  round_ = round;
  if (!columns_) columns_ = columns();
  std::set<RingId> ahead;
  for (auto& [id, trainer] : trainers_) {
    if (std::exchange(trainer.since, std::min(trainer.since, round)) > round) ahead.insert(ring_of(id));
  }
  for (const RingId& ring : ahead) publish_view(ring);
  admit_if(round, now,
           [&](const TrainerId& id) { return now >= histories_.at(id).benched_until && !busy(ring_of(id)); });
}

void ChannelManager::rescue(Round round, Time now, const std::function<bool(const RingId&)>& open) {
  admit_if(round, now, [&](const TrainerId& id) { return open(ring_of(id)); });
}

void ChannelManager::admit_if(Round round, Time now, const std::function<bool(const TrainerId&)>& welcome) {
  const bool running = !views_.empty();
  round_ = round;
  if (!listening(now)) return;  // The views would not arrive, and running rings would wait for them.
  std::set<RingId> changed;
  for (auto& [id, trainer] : trainers_) {
    if (trainer.admitted || trainer.lost || !welcome(id)) continue;
    if (running) {
      if (now - trainer.heard > 2 * heartbeat_period(job_.failure_timeout)) continue;
      // It doubles after each failure, so a trainer behind a slow link gets in too.
      const int doublings = std::min(histories_.at(id).probations_failed, most_doublings);
      trainer.expires = std::min(trainer.expires, now + probation * (1 << doublings));
      trainer.on_probation = true;
    }
    trainer.admitted = true;
    trainer.since = round;
    changed.insert(ring_of(id));
  }
  for (const RingId& ring : changed) publish_view(ring);
}

// Members stand in the order of their indexes, so that sums do not depend on who came first.
// The committer keeps its task for as long as it lives, which saves a connection and a download.
void ChannelManager::publish_view(const RingId& ring) {
  const auto old = views_.extract(ring);
  last_view_ = last_view_.next();
  View view{incarnation_, last_view_, round_};
  events::ViewChange event{ring.realm, last_view_.value - incarnation_.value, round_};
  const std::vector<Equipped> members = equipped(ring, &Trainer::admitted);
  const auto [backend, why] =
      members.empty() ? BackendChoice{old ? old.mapped().backend : job::Backend::tcp, "the ring is empty"}
      : members.front().id.is_aggregator() ? BackendChoice{job::Backend::tcp, "an aggregator has no ring"}
                                           : choose_backend(*job_.role_in(ring.realm), members);
  view.backend = backend;
  view.shards = shards_;
  event.backend = job::name_of(backend);
  event.why = why;
  for (const Equipped& each : members) {
    const Member& member = trainers_.at(each.id).member;
    if (old && old.mapped().committing().id == member.id) view.committer = {view.members.size()};
    view.members.push_back(member);
    view.joined = std::max(view.joined, trainers_.at(each.id).since);
    event.members.push_back(member.id);
  }
  if (const auto state = repairs_.find(ring); state != repairs_.end()) state->second.due.reset();

  for (const Member& member : view.members) actions_.emplace_back(Notify{member.id, view});
  if (!view.members.empty()) {
    event.committer = view.committing().id;
    views_[ring] = std::move(view);
  }

  actions_.emplace_back(Record{std::move(event)});
}

}  // namespace fedring::roles::aggregator
