#include "roles/shard/dispatcher.hpp"

#include <utility>

namespace fedring::roles::aggregator {

Dispatcher::Actions Dispatcher::greet(LinkId link, const Hello& hello) {
  Actions actions;
  std::erase_if(links_, [&](const auto& entry) {
    const bool replaced = entry.second.id == hello.id && entry.second.incarnation == hello.incarnation;
    if (replaced) actions.emplace_back(HangUp{entry.first});
    return replaced;
  });
  make_room(hello.id, actions);
  Hello& known = links_[link] = hello;
  if (open_.base_version.round && (!open_.by_invitation || invited_.contains(RingId::of(hello.id, job_))))
    actions.emplace_back(offer(link, known));
  return actions;
}

// A ring has one committer, but those before it may not have hung up yet.
void Dispatcher::make_room(const TrainerId& newcomer, Actions& actions) {
  constexpr std::size_t spare = 8;
  const bool each_commits = RingId::of(newcomer, job_).alone && !newcomer.is_aggregator();
  const auto is_mate = [&](const auto& entry) {
    return entry.second.id.realm == newcomer.realm &&
           entry.second.id.is_aggregator() == newcomer.is_aggregator();
  };
  const auto mates = static_cast<std::size_t>(std::ranges::count_if(links_, is_mate));
  if (mates >= spare + (each_commits ? job::most_in_a_realm : 0))
    actions.emplace_back(HangUp{links_.extract(std::ranges::find_if(links_, is_mate)).key()});
}

Dispatcher::Actions Dispatcher::obey(const Order& order) {
  if (const auto* aggregate = std::get_if<Aggregate>(&order)) return on(*aggregate);
  if (const auto* turn = std::get_if<BeginRound>(&order)) return on(*turn);
  if (const auto* invite = std::get_if<Invite>(&order)) return on(*invite);
  return {};
}

Tell Dispatcher::offer(LinkId link, Hello& hello) const {
  const bool held = std::exchange(hello.held, open_.base_version) == open_.base_version;
  return {link, ModelPart{open_.candidate, open_.base_version, open_.frozen,
                          held ? ModelPart::State::held : ModelPart::State::settled}};
}

// A committer downloads one edition at a time, and only those who are in the fold are sure to have the last.
Dispatcher::Actions Dispatcher::on(const Aggregate& aggregate) const {
  Actions actions;
  if (!aggregate.early) return actions;
  std::set<std::pair<TrainerId, Incarnation>> senders;
  for (const Aggregate::Term& term : aggregate.terms)
    senders.emplace(term.upload.sender, term.upload.incarnation);
  const ModelPart part{aggregate.candidate,
                       {.round = open_.base_version.round.next()},
                       open_.frozen,
                       ModelPart::State::provisional};
  for (const auto& [link, hello] : links_) {
    if (senders.contains({hello.id, hello.incarnation})) actions.emplace_back(Tell{link, part});
  }
  return actions;
}

Dispatcher::Actions Dispatcher::on(const BeginRound& turn) {
  open_ = turn;
  invited_.clear();
  Actions actions;
  if (turn.by_invitation) return actions;
  for (auto& [link, hello] : links_) actions.emplace_back(offer(link, hello));
  return actions;
}

Dispatcher::Actions Dispatcher::on(const Invite& invite) {
  const std::set added(invite.rings.begin(), invite.rings.end());
  invited_.insert(added.begin(), added.end());
  Actions actions;
  for (auto& [link, hello] : links_) {
    if (added.contains(RingId::of(hello.id, job_))) actions.emplace_back(offer(link, hello));
  }
  return actions;
}

}  // namespace fedring::roles::aggregator
