#include "roles/shard/dispatcher.hpp"

#include <algorithm>
#include <utility>

namespace fedring::roles::shard {
namespace {

/// How many leading slices of the download with this tag the committer held when it dialled.
std::uint64_t slices_held(const Hello& hello, std::uint64_t tag) {
  const auto found = std::ranges::find(hello.downloads, tag, &Unfinished::tag);
  return found == hello.downloads.end() ? 0 : found->slices;
}

}  // namespace

bool concerns_coordinator(const Upstream& message) {
  return std::holds_alternative<Hello>(message) || std::holds_alternative<RegisterShard>(message) ||
         std::holds_alternative<BeginCommit>(message) || std::holds_alternative<Commit>(message) ||
         std::holds_alternative<secure::Reply>(message);
}

Dispatcher::Actions Dispatcher::greet(LinkId link, const Hello& hello) {
  Actions actions;
  std::erase_if(committers_, [&](const auto& entry) {
    const bool is_replaced =
        entry.second.hello.id == hello.id && entry.second.hello.incarnation == hello.incarnation;
    if (is_replaced) actions.emplace_back(HangUp{entry.first});
    return is_replaced;
  });
  make_room(hello.id, actions);
  Committer& committer = committers_[link] = {hello};
  const bool takes_part = !open_.by_invitation || invited_.contains(RingId::of(hello.id, job_));
  if (open_.base_version.round && takes_part) actions.emplace_back(send_open_model(link, committer));
  return actions;
}

// A ring has one committer, but former committers may not have hung up yet.
void Dispatcher::make_room(const TrainerId& dialer, Actions& actions) {
  constexpr std::size_t spare = 8;
  const bool each_commits = RingId::of(dialer, job_).alone && !dialer.is_aggregator();
  const auto is_of_realm = [&](const auto& entry) {
    const TrainerId& id = entry.second.hello.id;
    return id.realm == dialer.realm && id.is_aggregator() == dialer.is_aggregator();
  };
  const auto in_realm = static_cast<std::size_t>(std::ranges::count_if(committers_, is_of_realm));
  if (in_realm >= spare + (each_commits ? job::most_in_a_realm : 0))
    actions.emplace_back(HangUp{committers_.extract(std::ranges::find_if(committers_, is_of_realm)).key()});
}

Dispatcher::Actions Dispatcher::obey(const Order& order) {
  if (const auto* aggregate = std::get_if<Aggregate>(&order)) return on(*aggregate);
  if (const auto* begin = std::get_if<BeginRound>(&order)) return on(*begin);
  if (const auto* invite = std::get_if<Invite>(&order)) return on(*invite);
  return {};
}

// A realm's trainers trust each other. And from any mean of two commits, each sender can work out the
// other's.
bool Dispatcher::must_encrypt(const Aggregate& order) const {
  if (!order.provisional || order.terms.size() <= 2 || job_.privacy.threshold) return false;
  if (job_.steps && job_.steps->schedule == job::Steps::Schedule::priority) return false;
  return std::ranges::any_of(order.terms, [&](const Aggregate::Term& term) {
    return term.upload.sender.realm != order.terms.front().upload.sender.realm;
  });
}

// A committer downloads one version at a time. Only the committers whose commits are being aggregated are
// sure to have finished the last download.
Dispatcher::Actions Dispatcher::on(const Aggregate& order) {
  Actions actions;
  if (order.unmasking) {
    if (order.sends_ahead) secrets_.next.unmasking = order.unmasking;
    return actions;
  }
  if (const CandidateVersion withdrawn = std::exchange(secrets_.next, {}).candidate) {
    for (const LinkId link : receivers_of(withdrawn)) actions.emplace_back(Withdraw{link, withdrawn});
  }
  if (!order.sends_ahead) return actions;
  secrets_.next = {order.candidate, must_encrypt(order) ? std::optional(make_key_()) : std::nullopt};
  std::set<std::pair<TrainerId, Incarnation>> senders;
  for (const Aggregate::Term& term : order.terms)
    senders.emplace(term.upload.sender, term.upload.incarnation);
  const ModelPart part{order.candidate,
                       {.round = open_.base_version.round.next()},
                       open_.frozen,
                       ModelPart::State::provisional};
  for (auto& [link, committer] : committers_) {
    const bool can_read = !job_.privacy.threshold || committer.hello.kept == open_.base_version.model_hash;
    if (can_read && senders.contains({committer.hello.id, committer.hello.incarnation}))
      actions.emplace_back(send(link, committer, part));
  }
  return actions;
}

Dispatcher::Actions Dispatcher::on(const BeginRound& order) {
  open_ = order;
  if (!secrets_.begin_round(order)) secrets_.open = {order.candidate};
  invited_.clear();
  Actions actions;
  if (order.by_invitation) return actions;
  for (auto& [link, committer] : committers_) actions.emplace_back(send_open_model(link, committer));
  return actions;
}

Dispatcher::Actions Dispatcher::on(const Invite& invite) {
  const std::set added(invite.rings.begin(), invite.rings.end());
  invited_.insert(added.begin(), added.end());
  Actions actions;
  for (auto& [link, committer] : committers_) {
    if (added.contains(RingId::of(committer.hello.id, job_)))
      actions.emplace_back(send_open_model(link, committer));
  }
  return actions;
}

SendModel Dispatcher::send_open_model(LinkId link, Committer& committer) const {
  const bool is_held = std::exchange(committer.hello.held, open_.base_version) == open_.base_version;
  return send(link, committer,
              {open_.candidate, open_.base_version, open_.frozen,
               is_held ? ModelPart::State::held : ModelPart::State::settled});
}

SendModel Dispatcher::send(LinkId link, Committer& committer, ModelPart part) const {
  if (part.state == ModelPart::State::held) return {link, part};
  const Secret& secret = secrets_.of(part.candidate);
  const std::uint64_t kept = committer.hello.kept;
  part.is_encrypted = secret.key.has_value();
  if (part.state == ModelPart::State::settled) {
    part.key = secret.key;
    part.unmasking = secret.unmasking;
    // The committer is about to keep this model in place of its last, and will say so when it has.
    committer.hello.kept = 0;
  }
  if (committer.sent == part.candidate) return {link, part};
  SendModel order{.link = link,
                  .part = part,
                  .with_slices = true,
                  .superseded = std::exchange(committer.sent, part.candidate),
                  .skipped = slices_held(committer.hello, part.candidate.value),
                  .key = secret.key,
                  .kept = kept};
  if (std::exchange(committer.hello.frozen, part.frozen) != part.frozen)
    order.frozen_skipped = slices_held(committer.hello, part.frozen);
  return order;
}

std::vector<LinkId> Dispatcher::receivers_of(CandidateVersion candidate) const {
  std::vector<LinkId> links;
  if (secrets_.next.unmasking) return links;
  for (const auto& [link, committer] : committers_) {
    if (committer.sent == candidate) links.push_back(link);
  }
  return links;
}

}  // namespace fedring::roles::shard
