#include "aggregator/gate.hpp"

#include <fmt/core.h>

#include "roles/topics.hpp"
#include "roles/wire.hpp"

namespace fedring::aggregator {
namespace {

bool is_dialled(const job::Tier& tier) {
  std::vector<job::TrainerId> callers;
  for (const auto& [realm, expected] : tier.realms()) callers.push_back({realm});
  for (const job::Tier& middle : job::Tier::middles(tier.job())) callers.push_back(middle.id());
  return tier.role().shards > 1 || std::ranges::any_of(callers, [&](const auto& id) {
           return tier.serves(id) && !tier.is_brokered(id);
         });
}

}  // namespace

Gate::Gate(channels::Loop& loop, const Post& post, const Options& options, Admitted admitted)
    : post_(post),
      options_(options),
      port_(loop,
            {channels::job_tag(post.tier.job().name), options.listen,
             post.tier.job().failure_timeout + roles::reconnect_time, static_cast<std::uint16_t>(post.shard),
             options.network, options.advertise, is_dialled(post.tier)},
            [this, admitted = std::move(admitted)](channels::Link link, const channels::Frame&,
                                                   std::string_view message) {
              const roles::Upstream first = vet(link.peer(), message);
              admitted(std::move(link), first);
            }) {
  if (!post.tier.has_brokered()) return;
  const job::Job& job = post.tier.job();
  const roles::Topics topics(job.name);
  const auto caller_on = [topics](const std::string& topic) {
    const std::optional<job::TrainerId> id = topics.sender_on(topic);
    if (!id) throw Garbled("the topic is no trainer's");
    return channels::Tunnels::Caller{id->text(), id->realm, topics.down(*id)};
  };
  tunnels_.emplace(
      loop, channels::Tunnels::Options{options.network, job.name + "-" + post.tier.name(),
                                       topics.up(roles::Topics::Party(), post.tier.realm(), post.shard),
                                       job.failure_timeout, caller_on,
                                       [this](auto stream) { port_.accept(std::move(stream)); }});
}

roles::Upstream Gate::vet(const channels::Peer& peer, std::string_view message) const {
  auto first = roles::decode<roles::Upstream>(message);
  auto* hello = std::get_if<roles::Hello>(&first);
  const bool may_enlist = post_.tier.is_root() && post_.shard == 0;
  if (hello == nullptr && !(may_enlist && std::holds_alternative<roles::Enlist>(first)))
    throw Garbled("it did not begin with a hello");
  const auto claimed =
      job::Principal::of(post_.tier.job().name, hello != nullptr ? hello->id : post_.tier.id());
  if (options_.network.holder() && peer.proven != claimed) {
    throw Garbled(fmt::format("it speaks for {}, and its certificate is for {}", claimed.text(),
                              peer.proven.value().text()));
  }
  if (hello == nullptr) return first;
  options_.expect_realm(hello->id.realm);
  if (!post_.tier.knows(hello->id)) throw Garbled(hello->id.text() + " does not commit to this aggregator");
  hello->via = peer.via;
  return first;
}

}  // namespace fedring::aggregator
