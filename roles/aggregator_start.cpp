// How the aggregator's machine comes to its first round: it gathers shards and trainers, and gets a model.
#include <fmt/core.h>

#include "roles/aggregator_machine.hpp"

namespace fedring::roles::aggregator {

void Machine::start_over(const Shards::Loss& loss) {
  constexpr int most_losses_in_vain = 3;
  const std::string shard = role_.shard_name(loss.shard);
  if (legacy_.losses++ == 0) legacy_.first_loss = now_;
  if (legacy_.losses > most_losses_in_vain && now_ - legacy_.first_loss > job_.abandon_timeout) {
    return fail(fmt::format(
        "gave up after losing a shard {} times in {:g} s without a checkpoint (abandon_timeout_s); "
        "the last was {}: {}",
        legacy_.losses, job::in_seconds(job_.abandon_timeout), shard, loss.cause));
  }
  legacy_.trainers.emplace();
  for (const auto& [id, trainer] : manager_.trainers()) legacy_.trainers->push_back(id);
  actions_.emplace_back(Record{events::Restart{basis_.round, shard, loss.cause}});
  end(Beacon::State::gone, Exit::Outcome::again, loss.cause);
}

void Machine::brief(const Presence& presence) {
  if (!presence.id.is_aggregator() || !tier_.knows(presence.id) || (!tier_.is_root() && !briefed_)) return;
  musters_[presence.id] = {presence.below.value_or(Roster{}), now_};
  const bool urgent = urged_ || phase_ != Phase::gathering || gathering_time() >= role_.join_wait;
  actions_.emplace_back(Notify{presence.id, Briefing{manager_.tensors(), urgent}});
}

const Roster* Machine::muster_of(const TrainerId& id) const {
  const auto found = musters_.find(id);
  const bool current = found != musters_.end() && now_ - found->second.second < job_.failure_timeout &&
                       !manager_.trainers().contains(id);
  return current ? &found->second.first : nullptr;
}

// A member that outlived the last aggregator needs only a moment to find this one. A trainer that the job
// expects may still have to be started. When that wait is over, a middle aggregator that has any trainers
// gets the time to hear so and to come with those.
bool Machine::awaits(const TrainerId& id) const {
  if (const auto known = manager_.trainers().find(id);
      known != manager_.trainers().end() && !known->second.lost)
    return false;
  const Duration moment = job_.failure_timeout + reconnect_time;
  Duration patience = std::max(resumed_ || urged_ ? moment : Duration{},
                               expected_.contains(id) && !urged_ ? role_.join_wait : Duration{});
  const auto has_trainers = [](const auto& entry) { return !entry.second.pending.empty(); };
  if (const Roster* muster = muster_of(id);
      muster != nullptr && std::ranges::any_of(muster->realms, has_trainers))
    patience += moment;
  return gathering_time() < patience;
}

bool Machine::gathered() const {
  if (!manager_.listening(now_) || !shards_.all_here() || !(tier_.is_root() || briefed_) ||
      std::ranges::any_of(awaited_, [this](const TrainerId& id) { return awaits(id); }))
    return false;
  std::set<RingId> rings;
  for (const auto& [id, trainer] : manager_.trainers()) rings.insert(manager_.ring_of(id));
  return rings.size() >= quorum_ || basis_.closing;
}

void Machine::begin() {
  if (!manager_.tensors()) manager_.fix_tensors(job::Tensors(manager_.trainers().begin()->second.tensors));
  manager_.fix_shards(shards_.addresses());
  shards_.make(Prepare{.tensors = manager_.tensors().value()});
  phase_ = tier_.is_root() && (resumed_ || job_.init) ? Phase::loading : Phase::preparing;
  if (phase_ == Phase::loading)
    shards_.make(Load{.checkpoint = resumed_ ? std::optional(resumed_->finished) : std::nullopt});
}

void Machine::seek_seed() {
  phase_ = Phase::seeding;
  opened_at_ = now_;
  manager_.admit(basis_.round, now_, [](const RingId&) { return false; });
}

// From the first ring, slow as it may be, so that the first model does not depend on timing.
void Machine::get_seed() {
  if (manager_.views().size() < 2) opened_at_ = now_;
  if (manager_.views().empty()) return;
  const auto& [ring, view] = *manager_.views().begin();
  const Member seeder = view.committing();
  if (const std::optional<Holds> held = shards_.hold({seeder.id, seeder.incarnation})) {
    if (!held->finite) return manager_.refuse(seeder, true, "its first model holds NaN or Inf");
    phase_ = Phase::loading;
    return shards_.make(Load{.seed = UploadId{seeder.id, seeder.incarnation}});
  }
  if (has_waited_enough()) {
    opened_at_ = now_;
    return manager_.expel(seeder.id, "it did not send the first model in time", now_);
  }
  const auto uplink = links_.all().find(ring);
  if (uplink == links_.all().end() || uplink->second.link == seeder_) return;
  seeder_ = uplink->second.link;
  actions_.emplace_back(Tell{seeder_, SeedRequest{}});
}

void Machine::take_first_model(const Seals& seals) {
  if (resumed_ && seals != resumed_->seals) return fail("the shards did not read what the checkpoint holds");
  basis_.model_hash = seals.model;
  frozen_hash_ = seals.frozen;
  actions_.emplace_back(
      Record{events::Start{shards_.take_traffic(), basis_.round, resumed_.has_value(), job_.rounds}});
  open_round({}, !resumed_, true);
}

}  // namespace fedring::roles::aggregator
