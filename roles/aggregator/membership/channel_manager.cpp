#include "roles/aggregator/membership/channel_manager.hpp"

#include <fmt/core.h>

#include <cassert>
#include <utility>

#include "diagnostics/wording.hpp"

namespace fedring::roles::aggregator {
namespace {

using std::chrono::milliseconds;

/// A broker that shuts down sends every will. This is time enough to notice that it was the broker that left.
constexpr Duration will_grace = milliseconds(200);
/// After an outage trainers come back one by one, and Paho can take two seconds to notice a new connection.
constexpr Duration return_to_broker = milliseconds(3000);
constexpr int repairs_before_expelling = 2;
constexpr const char* kit_revoked = "its kit has been revoked";

std::string replaced(const TrainerId& id) { return fmt::format("a newer process runs as {}", id.text()); }

}  // namespace

bool ChannelManager::is_committer(const TrainerId& id, Incarnation incarnation) const {
  const auto view = views_.find(ring_of(id));
  return view != views_.end() && view->second.committing().id == id &&
         view->second.committing().incarnation == incarnation;
}

bool ChannelManager::has_come(const TrainerId& id) const {
  const auto is_alive = [](const Trainer& trainer) { return !trainer.lost; };
  const auto first = trainers_.lower_bound({id.realm, 0});
  if (!id.is_aggregator() && first != trainers_.end() && first->first.realm == id.realm) {
    if (const std::optional<GroupIdentity>& group = first->second.capabilities.group)
      return ranks_of(id.realm, *group).size() == group->size && is_alive(first->second);
  }
  const auto known = trainers_.find(id);
  return known != trainers_.end() && is_alive(known->second);
}

std::vector<CapableMember> ChannelManager::ranks_of(const std::string& realm,
                                                    const GroupIdentity& group) const {
  return trainers_of({realm}, [&group](const Trainer& each) { return each.capabilities.group == group; });
}

void ChannelManager::hear(const TrainerHeartbeat& heartbeat, Time now) {
  const auto known = trainers_.find(heartbeat.id);
  const bool current = known != trainers_.end() && known->second.member.incarnation == heartbeat.incarnation;
  switch (heartbeat.state) {
    case TrainerHeartbeat::State::alive:
      if (heartbeat.aggregator == incarnation_) hear_alive(heartbeat, now);
      return;
    case TrainerHeartbeat::State::gathering:
      return;
    case TrainerHeartbeat::State::lost:
      if (!current) return;
      known->second.lost = true;
      known->second.expires = std::min(known->second.expires, now + will_grace);
      return;
    case TrainerHeartbeat::State::left:
      if (!current) return;
      ended_[heartbeat.id] = heartbeat.incarnation;
      backoff_.note_departure(heartbeat.id);
      return drop({{heartbeat.id, "it left: " + heartbeat.cause}});
    case TrainerHeartbeat::State::declined:
      if (heartbeat.aggregator == incarnation_)
        record_rejection({heartbeat.id, heartbeat.incarnation}, heartbeat.cause);
      return;
  }
}

void ChannelManager::hear_alive(const TrainerHeartbeat& heartbeat, Time now) {
  const auto known = trainers_.find(heartbeat.id);
  if (known != trainers_.end() && known->second.member.incarnation == heartbeat.incarnation) {
    hear_again(known->second, heartbeat, now);
  } else if (known != trainers_.end() && heartbeat.incarnation < known->second.member.incarnation) {
    refuse({heartbeat.id, heartbeat.incarnation}, false, replaced(heartbeat.id));
  } else if (heartbeat.tensors) {
    add_pending(heartbeat, *heartbeat.tensors, now);
  } else {
    send_empty_view(heartbeat.id);
  }
}

void ChannelManager::hear_again(Trainer& trainer, const TrainerHeartbeat& heartbeat, Time now) {
  if (heartbeat.sequence <= trainer.sequence) return;
  trainer.sequence = heartbeat.sequence;
  trainer.heard = now;
  trainer.expires = now + job_.failure_timeout;
  trainer.lost = false;
  trainer.on_probation = false;
  trainer.training = heartbeat.training;
  trainer.below = heartbeat.below;
  trainer.able = heartbeat.able;
  if (!trainer.admitted) {
    if (heartbeat.view) send_empty_view(heartbeat.id);
    return;
  }
  View& view = views_.at(ring_of(heartbeat.id));
  if (heartbeat.view != view.number || (heartbeat.nccl_id.empty() && !view.nccl_id.empty()))
    actions_.emplace_back(Notify{heartbeat.id, view});
  pass_on_nccl_id(view, heartbeat);
  if (heartbeat.fault && heartbeat.fault->view == view.number)
    faults_.report(ring_of(heartbeat.id), heartbeat.id, *heartbeat.fault, now);
  if (heartbeat.capabilities && heartbeat.capabilities->nccl_fault)
    note_lost_nccl(trainer, *heartbeat.capabilities->nccl_fault);
}

void ChannelManager::note_lost_nccl(Trainer& trainer, const std::string& fault) {
  if (trainer.capabilities.nccl_fault) return;
  trainer.capabilities.nccl_fault = fault;
  publish_view(ring_of(trainer.member.id));
}

void ChannelManager::note_commit(const TrainerId& committer) {
  backoff_.note_commit(committer);
  faults_.note_commit(ring_of(committer));
}

bool ChannelManager::revoke(const std::set<job::Principal>& holders) {
  if (holders == revoked_) return false;
  revoked_ = holders;
  std::vector<std::pair<TrainerId, std::string>> causes;
  for (const auto& [id, trainer] : trainers_) {
    if (is_revoked(id)) causes.emplace_back(id, kit_revoked);
  }
  drop(causes);
  return true;
}

void ChannelManager::note_revoked(const TrainerHeartbeat& heartbeat) {
  if (heartbeat.state != TrainerHeartbeat::State::alive ||
      !backoff_.meet(heartbeat.id, heartbeat.incarnation))
    return;
  actions_.emplace_back(Record{events::Rejected{heartbeat.id, heartbeat.id.realm, round_, kit_revoked}});
}

std::optional<job::Columns> ChannelManager::columns() const {
  const auto first = std::ranges::find_if(
      trainers_, [](const auto& entry) { return entry.second.capabilities.columns.has_value(); });
  return columns_ || first == trainers_.end() ? columns_ : first->second.capabilities.columns;
}

std::optional<job::ConfigFiles> ChannelManager::config() const {
  if (config_) return config_;
  const auto first = std::ranges::find_if(
      trainers_, [](const auto& entry) { return entry.second.capabilities.config.has_value(); });
  return first == trainers_.end() ? std::nullopt : first->second.capabilities.config;
}

void ChannelManager::pass_on_nccl_id(View& view, const TrainerHeartbeat& heartbeat) {
  if (heartbeat.view != view.number || heartbeat.id != view.members.front().id || heartbeat.nccl_id.empty() ||
      !view.nccl_id.empty())
    return;
  view.nccl_id = heartbeat.nccl_id;
  for (const Member& member : std::span(view.members).subspan(1))
    actions_.emplace_back(Notify{member.id, view});
}

// The trainer was dropped and does not know. An empty view tells the trainer so, and it will apply again.
void ChannelManager::send_empty_view(const TrainerId& id) {
  last_view_ = last_view_.next();
  actions_.emplace_back(Notify{id, View{incarnation_, last_view_, round_}});
}

void ChannelManager::add_pending(const TrainerHeartbeat& heartbeat, const job::Tensors& tensors, Time now) {
  const TrainerId& id = heartbeat.id;
  const Capabilities capabilities = heartbeat.capabilities.value_or(Capabilities{});
  const Member member{id, heartbeat.incarnation, heartbeat.address, capabilities.host};
  if (const auto cause = objection(id, tensors, capabilities)) return refuse(member, true, *cause);
  if (const auto last = ended_.find(id); last != ended_.end() && last->second == heartbeat.incarnation) {
    actions_.emplace_back(Notify{id, Refusal{heartbeat.incarnation, false, "it was replaced, or it left"}});
    return;
  }
  if (const auto old = trainers_.find(id); old != trainers_.end()) {
    actions_.emplace_back(Notify{id, Refusal{old->second.member.incarnation, false, replaced(id)}});
    ended_[id] = old->second.member.incarnation;
    drop({{id, replaced(id)}});
  }
  backoff_.note_join(id, heartbeat.incarnation, now);
  trainers_[id] = {.member = member,
                   .sequence = heartbeat.sequence,
                   .heard = now,
                   .expires = now + job_.failure_timeout,
                   .tensors = requirements_.tensors() ? job::Tensors{} : tensors,
                   .capabilities = capabilities,
                   .below = heartbeat.below,
                   .able = heartbeat.able};
  actions_.emplace_back(Record{events::Join{id, id.realm, round_}});
}

std::vector<CapableMember> ChannelManager::trainers_of(
    const RingId& ring, const std::function<bool(const Trainer&)>& wanted) const {
  std::vector<CapableMember> found;
  const auto end = trainers_.upper_bound({ring.realm, ring.alone.value_or(job::max_trainer_index)});
  for (auto each = trainers_.lower_bound({ring.realm, ring.alone.value_or(0)}); each != end; ++each) {
    if (wanted(each->second)) found.push_back({each->first, each->second.capabilities});
  }
  return found;
}

std::optional<std::string> ChannelManager::objection(const TrainerId& id, const job::Tensors& tensors,
                                                     const Capabilities& capabilities) const {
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
  std::vector<CapableMember> ring =
      trainers_of(ring_of(id), [&](const Trainer& other) { return other.member.id != id; });
  ring.push_back({id, capabilities});
  if (auto fault = id.is_aggregator() ? std::nullopt : obstacle_to_joining(*job_.role_in(id.realm), ring))
    return fault;
  return requirements_.objection(id, tensors, capabilities.columns,
                                 capabilities.columns ? columns() : std::nullopt);
}

void ChannelManager::fix_tensors(const job::Tensors& tensors) {
  assert(!requirements_.tensors());
  requirements_.fix_tensors(tensors);
  std::vector<std::pair<Member, std::string>> mismatched;
  for (auto& [id, trainer] : trainers_) {
    if (const auto cause = job::difference_from_job(trainer.tensors, tensors))
      mismatched.emplace_back(trainer.member, *cause);
    trainer.tensors = {};
  }
  for (const auto& [member, cause] : mismatched) refuse(member, true, cause);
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
  // Only processes that are not in the job can make the map this large.
  if (ended_.size() > 2 * job::most_trainers) ended_.clear();
  if (std::exchange(ended_[member.id], member.incarnation) == member.incarnation) return;
  actions_.emplace_back(Record{events::Rejected{member.id, member.id.realm, round_, cause}});
}

void ChannelManager::hear_own_heartbeat(Time now) {
  if (!listening(now)) {
    for (auto& [id, trainer] : trainers_) trainer.expires = now + job_.failure_timeout + return_to_broker;
    faults_.clear();
  }
  echo_ = now;
}

void ChannelManager::tick(Time now) {
  if (!listening(now)) return;
  std::vector<std::pair<TrainerId, std::string>> dead;
  for (const auto& [id, trainer] : trainers_) {
    if (now < trainer.expires) continue;
    dead.emplace_back(id, cause_of_expiry(trainer));
    if (trainer.on_probation) backoff_.note_failed_probation(id);
  }
  drop(dead);
  for (const RingFaults::Report& report : faults_.take_due(now)) repair(report, now);
}

std::string ChannelManager::cause_of_expiry(const Trainer& trainer) const {
  if (trainer.lost) return "its connection to the broker closed";
  if (trainer.on_probation) return "it did not answer when it was admitted";
  return fmt::format("it was silent for {:g} s", job::in_seconds(job_.failure_timeout));
}

// Both ends are alive, so the link between them is at fault. New connections may mend the link. If they do
// not, one end is expelled: the end with more broken links on its record, or else the later arrival.
void ChannelManager::repair(const RingFaults::Report& report, Time now) {
  const TrainerId& reporter = report.reporter;
  const TrainerId& peer = report.fault.peer;
  const auto known = trainers_.find(peer);
  const bool is_in_ring = known != trainers_.end() && known->second.admitted && ring_of(peer) == report.ring;
  const bool is_own_fault = peer == reporter;  // Only NCCL's errors name no other member.
  const std::string other = is_own_fault ? "its ring" : peer.text();
  if (is_in_ring) {
    backoff_.note_broken_link(reporter);
    backoff_.note_broken_link(peer);
  }
  if (report.attempt <= repairs_before_expelling || !is_in_ring) {
    actions_.emplace_back(Log{fmt::format("{} lost its link to {}: {}; forming the ring again",
                                          reporter.text(), other, report.fault.cause)});
    return publish_view(report.ring);
  }

  const View& view = views_.at(report.ring);
  const bool may_fall_back =
      view.backend == job::Backend::nccl && !job_.role_in(reporter.realm)->ring_settings.backend;
  if (may_fall_back && is_own_fault) {
    trainers_.at(reporter).capabilities.nccl_fault = "keeps failing with " + report.fault.cause;
    faults_.forget(report.ring);
    return publish_view(report.ring);
  }
  backoff_.forgive_if_old(reporter, now);
  backoff_.forgive_if_old(peer, now);
  // A ring of one has no links, so the fault is in the member's own NCCL, and no later view can mend it.
  if (view.members.size() == 1 && backoff_.count_failure_alone(reporter) > repairs_before_expelling)
    return refuse(Member(view.members.front()), false,
                  "it keeps failing in a ring of one: " + report.fault.cause);

  const auto suspicion = [&](const TrainerId& id) {
    return std::tuple(backoff_.broken_links(id), trainers_.at(id).since, id);
  };
  expel(
      std::ranges::max(reporter, peer, {}, suspicion),
      fmt::format("the link between {} and {} keeps failing: {}", reporter.text(), other, report.fault.cause),
      now);
}

void ChannelManager::expel(const TrainerId& id, const std::string& cause, Time now) {
  assert(trainers_.contains(id));
  backoff_.note_expulsion(id, now);
  drop({{id, cause}});
}

void ChannelManager::drop(const std::vector<std::pair<TrainerId, std::string>>& causes) {
  std::set<RingId> changed;
  std::vector<std::pair<TrainerId, GroupIdentity>> broken;
  const auto remove = [&](const TrainerId& id, const std::string& cause) {
    const Trainer trainer = std::move(trainers_.extract(id).mapped());
    if (trainer.admitted) changed.insert(ring_of(id));
    actions_.emplace_back(Record{events::Leave{id, id.realm, round_, cause}});
    return trainer.admitted ? trainer.capabilities.group : std::nullopt;
  };
  for (const auto& [id, cause] : causes) {
    if (const auto group = remove(id, cause)) broken.emplace_back(id, *group);
  }
  for (const auto& [id, group] : broken) {
    for (const CapableMember& rank : ranks_of(id.realm, group))
      remove(rank.id, fmt::format("its process group has lost {}", id.text()));
  }
  for (const RingId& ring : changed) publish_view(ring);
}

// Rounds go back when a middle aggregator's parent resumes from an older checkpoint.
void ChannelManager::admit(Round round, Time now, const RingFilter& busy) {
  round_ = round;
  if (!columns_) columns_ = columns();
  if (!config_) config_ = config();
  std::set<RingId> ahead;
  for (auto& [id, trainer] : trainers_) {
    if (std::exchange(trainer.since, std::min(trainer.since, round)) > round) ahead.insert(ring_of(id));
  }
  for (const RingId& ring : ahead) publish_view(ring);
  admit_if(round, now,
           [&](const TrainerId& id) { return !backoff_.is_backing_off(id, now) && !busy(ring_of(id)); });
}

void ChannelManager::admit_mid_round(Round round, Time now, const RingFilter& wanted) {
  admit_if(round, now, [&](const TrainerId& id) { return wanted(ring_of(id)); });
}

void ChannelManager::admit_if(Round round, Time now,
                              const std::function<bool(const TrainerId&)>& is_welcome) {
  const bool running = !views_.empty();
  round_ = round;
  if (!listening(now)) return;  // The views would not arrive, and running rings would wait for them.
  const auto is_ready = [&](const Trainer& trainer) {
    if (trainer.admitted || trainer.lost || !is_welcome(trainer.member.id)) return false;
    return !running || now - trainer.heard <= 2 * heartbeat_period(job_.failure_timeout);
  };
  std::map<std::pair<std::string, Incarnation>, std::size_t> ready_ranks;
  for (const auto& [id, trainer] : trainers_) {
    const std::optional<GroupIdentity>& group = trainer.capabilities.group;
    if (group && is_ready(trainer)) ++ready_ranks[{id.realm, group->id}];
  }
  std::set<RingId> changed;
  for (auto& [id, trainer] : trainers_) {
    const std::optional<GroupIdentity>& group = trainer.capabilities.group;
    if (!is_ready(trainer) || (group && ready_ranks[{id.realm, group->id}] != group->size)) continue;
    if (running) {
      trainer.expires = std::min(trainer.expires, now + backoff_.probation(id));
      trainer.on_probation = true;
    }
    trainer.admitted = true;
    trainer.since = round;
    changed.insert(ring_of(id));
  }
  for (const RingId& ring : changed) publish_view(ring);
}

// Members stand in the order of their indexes, so that sums do not depend on who came first.
// The committer keeps its role for as long as it lives, which saves a connection and a download.
void ChannelManager::publish_view(const RingId& ring) {
  const auto old = views_.extract(ring);
  last_view_ = last_view_.next();
  View view{incarnation_, last_view_, round_};
  events::ViewChange event{ring.realm, last_view_.value - incarnation_.value, round_};
  const std::vector<CapableMember> members = trainers_of(ring, &Trainer::admitted);
  const auto [backend, why] =
      members.empty() ? BackendChoice{old ? old.mapped().backend : job::Backend::tcp, "the ring is empty"}
      : members.front().id.is_aggregator() ? BackendChoice{job::Backend::tcp, "an aggregator has no ring"}
                                           : choose_backend(*job_.role_in(ring.realm), members);
  view.backend = backend;
  view.shards = shards_;
  event.backend = job::name_of(backend);
  event.why = why;
  for (const CapableMember& each : members) {
    const Member& member = trainers_.at(each.id).member;
    if (old && old.mapped().committing().id == member.id) view.committer = {view.members.size()};
    view.members.push_back(member);
    view.joined = std::max(view.joined, trainers_.at(each.id).since);
    event.members.push_back(member.id);
  }
  faults_.note_view(ring);

  for (const Member& member : view.members) actions_.emplace_back(Notify{member.id, view});
  if (!view.members.empty()) {
    event.committer = view.committing().id;
    views_[ring] = std::move(view);
  }

  actions_.emplace_back(Record{std::move(event)});
}

}  // namespace fedring::roles::aggregator
