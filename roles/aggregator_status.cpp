// What the aggregator's machine can say of a job: who is in it, and what holds it up.
#include "roles/aggregator_machine.hpp"

namespace fedring::roles::aggregator {

bool Machine::waits_for_shards() const {
  return phase_ == Phase::preparing || phase_ == Phase::loading || phase_ == Phase::folding ||
         (phase_ == Phase::open && ledger_.holds_up());
}

bool Machine::is_able() const {
  const auto working = std::ranges::count_if(links_.all(), [&](const auto& entry) {
    const auto trainer = manager_.trainers().find(entry.second.hello.id);
    return !commits_.contains(entry.first) && links_.progresses(entry.first) &&
           trainer != manager_.trainers().end() && trainer->second.able;
  });
  return commits_.size() + working >= quorum_;
}

std::vector<std::string> Machine::absent() const {
  std::vector<std::string> names;
  for (const TrainerId& id :
       phase_ == Phase::gathering ? awaited_ : std::vector(expected_.begin(), expected_.end())) {
    const auto known = manager_.trainers().find(id);
    if (known != manager_.trainers().end() && (known->second.admitted || phase_ == Phase::gathering))
      continue;
    const Roster* muster = muster_of(id);
    const std::vector behind =
        muster != nullptr && !muster->waiting_for.empty() ? muster->waiting_for : std::vector{id.text()};
    names.insert(names.end(), behind.begin(), behind.end());
  }
  return names;
}

std::vector<std::string> Machine::waiting_for() const {
  if (!manager_.listening(now_)) return {"broker"};
  if (waits_for_shards()) {
    const std::vector<std::string> owing = shards_.owing(phase_ == Phase::open);
    return owing.empty() ? std::vector{tier_.name()} : owing;
  }
  if (phase_ == Phase::idle) return {};
  std::vector<std::string> names = shards_.missing();
  for (const auto& [ring, view] : manager_.views()) {
    if (phase_ == Phase::open && !owes_commit(ring)) continue;
    const std::size_t before = names.size();
    for (const Member& member : view.members) {
      const ChannelManager::Trainer& trainer = manager_.trainers().at(member.id);
      if (trainer.below) {
        names.insert(names.end(), trainer.below->waiting_for.begin(), trainer.below->waiting_for.end());
      } else if (trainer.training) {
        names.push_back(member.id.text());
      }
    }
    if (names.size() == before) names.push_back(view.committing().id.text());
  }
  if (phase_ == Phase::gathering || names.empty()) std::ranges::copy(absent(), std::back_inserter(names));
  return names;
}

Roster Machine::roster() const {
  Roster roster{.waiting_for = waiting_for()};
  for (const auto& [realm, expected] : tier_.realms()) roster.realms[realm];
  const auto take_in = [&](const TrainerId& middle, const Roster& below) {
    for (const auto& [name, realm] : below.realms) {
      if (job::is_within(name, middle.realm) && roster.realms.contains(name)) roster.realms[name] = realm;
    }
  };
  for (const auto& [id, heard] : musters_) {
    if (const Roster* muster = muster_of(id)) take_in(id, *muster);
  }
  for (const auto& [id, trainer] : manager_.trainers()) {
    if (trainer.below) take_in(id, *trainer.below);
    if (id.is_aggregator()) continue;
    Roster::Realm& realm = roster.realms[id.realm];
    (trainer.admitted ? realm.trainers : realm.pending).push_back(id);
  }
  for (const auto& [ring, view] : manager_.views()) {
    if (!view.committing().id.is_aggregator())
      roster.realms[ring.realm].committers.push_back(view.committing().id);
  }
  return roster;
}

}  // namespace fedring::roles::aggregator
