#include "roles/aggregator/status.hpp"

#include <fmt/core.h>

namespace fedring::roles::aggregator {

std::vector<std::string> holding_up(const View& view, const ChannelManager& members) {
  std::vector<std::string> names;
  for (const Member& member : view.members) {
    const ChannelManager::Trainer& trainer = members.trainers().at(member.id);
    if (trainer.below) {
      names.insert(names.end(), trainer.below->waiting_for.begin(), trainer.below->waiting_for.end());
    } else if (trainer.training) {
      names.push_back(member.id.text());
    }
  }
  if (names.empty()) names.push_back(view.committing().id.text());
  return names;
}

Roster roster_of(const job::Tier& tier, const ChannelManager& members, const ExpectedMembers& expected,
                 Time now) {
  Roster roster;
  for (const auto& [realm, count] : tier.realms()) roster.realms[realm];
  const auto add_realms_of = [&](const TrainerId& middle, const Roster& below) {
    for (const auto& [name, realm] : below.realms) {
      if (job::is_within(name, middle.realm) && roster.realms.contains(name)) roster.realms[name] = realm;
    }
  };
  for (const auto& [id, below] : expected.gathering_middles(now)) add_realms_of(id, below);
  for (const auto& [id, trainer] : members.trainers()) {
    if (trainer.below) add_realms_of(id, *trainer.below);
    if (id.is_aggregator()) continue;
    Roster::Realm& realm = roster.realms[id.realm];
    (trainer.admitted ? realm.trainers : realm.pending).push_back(id);
  }
  for (const auto& [ring, view] : members.views()) {
    const TrainerId& committer = view.committing().id;
    if (!committer.is_aggregator()) roster.realms[ring.realm].committers.push_back(committer);
  }
  return roster;
}

// A job that an operator has stopped or that has failed may be resumed. Its ending lists the members, which
// then wait for the resume.
std::optional<Ending> ending_of(const job::Job& job, const AggregatorHeartbeat& goodbye, const RunState& run,
                                const Roster& roster) {
  const bool has_failed = goodbye.state == AggregatorHeartbeat::State::failed;
  if (!has_failed && goodbye.state != AggregatorHeartbeat::State::done) return std::nullopt;
  Ending ending{goodbye.run, run.round().previous(), job.rounds, goodbye.settings};
  if (has_failed) ending.failure = goodbye.cause;
  if (!has_failed && (ending.round.value == job.rounds || run.stopped_by() != events::StoppedBy::request))
    return ending;
  for (const auto& [name, realm] : roster.realms) {
    for (const std::vector<TrainerId>* ids : {&realm.trainers, &realm.pending})
      ending.members.insert(ending.members.end(), ids->begin(), ids->end());
  }
  for (const job::Tier& middle : job::Tier::middles(job)) ending.members.push_back(middle.id());
  return ending;
}

std::string cause_of_end(const RunState& run, bool is_as_resumed) {
  const Round last = run.round().previous();
  const std::optional<events::StoppedBy> by = run.stopped_by();
  if (by == events::StoppedBy::request) return fmt::format("the job was stopped after round {}", last.value);
  if (is_as_resumed && last && by != events::StoppedBy::budget)
    return events::nothing_trained(last, by.has_value());
  return by ? fmt::format("the job is done after round {}, as {}", last.value, text_of(*by))
            : "the job is done";
}

}  // namespace fedring::roles::aggregator
