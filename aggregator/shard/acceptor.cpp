#include "aggregator/shard/acceptor.hpp"

#include <fmt/core.h>

#include "roles/protocol/topics.hpp"
#include "roles/protocol/wire.hpp"

namespace fedring::aggregator {
namespace {

/// Whether anybody reaches this aggregator's port directly, and not through the broker.
bool is_dialled(const job::Tier& tier) {
  std::vector<job::TrainerId> callers;
  for (const auto& [realm, expected] : tier.realms()) callers.push_back({realm});
  for (const job::Tier& middle : job::Tier::middles(tier.job())) callers.push_back(middle.id());
  return tier.role().shards > 1 || std::ranges::any_of(callers, [&](const auto& id) {
           return tier.serves(id) && !tier.is_brokered(id);
         });
}

}  // namespace

Acceptor::Acceptor(channels::Loop& loop, const ShardId& shard_id, const Options& options, Admitted admitted)
    : shard_id_(shard_id),
      options_(options),
      port_(loop,
            {channels::job_tag(shard_id.tier.job().name), options.listen,
             shard_id.tier.job().failure_timeout + roles::reconnect_time,
             static_cast<std::uint16_t>(shard_id.shard), options.network, options.advertise,
             is_dialled(shard_id.tier)},
            [this, admitted = std::move(admitted)](channels::Link link, const channels::Frame&,
                                                   std::string_view message) {
              const roles::Upstream first = authorize(link.peer(), message);
              admitted(std::move(link), first);
            }) {
  if (!shard_id.tier.has_brokered()) return;
  const job::Job& job = shard_id.tier.job();
  const roles::Topics topics(job.name);
  const auto caller_on = [topics](const std::string& topic) {
    const std::optional<job::TrainerId> id = topics.sender_on(topic);
    if (!id) throw ProtocolError("the topic is no trainer's");
    return channels::Tunnels::Caller{id->text(), id->realm, topics.down(*id)};
  };
  tunnels_.emplace(
      loop, channels::Tunnels::Options{
                options.network, job.name + "-" + shard_id.tier.name(),
                topics.up(roles::Topics::Party(), shard_id.tier.realm(), shard_id.shard), job.failure_timeout,
                caller_on, [this](auto stream) { port_.accept(std::move(stream)); }});
}

roles::Upstream Acceptor::authorize(const channels::Peer& peer, std::string_view message) const {
  auto first = roles::decode<roles::Upstream>(message);
  auto* hello = std::get_if<roles::Hello>(&first);
  const bool is_coordinator = shard_id_.tier.is_root() && shard_id_.shard == 0;
  if (hello == nullptr && !(is_coordinator && std::holds_alternative<roles::RegisterShard>(first)))
    throw ProtocolError("it did not begin with a hello");
  const auto claimed =
      job::Principal::of(shard_id_.tier.job(), hello != nullptr ? hello->id : shard_id_.tier.id());
  if (options_.network.holder() && peer.proven != claimed) {
    throw ProtocolError(fmt::format("it speaks for {}, and its certificate is for {}", claimed.text(),
                                    peer.proven.value().text()));
  }
  if (hello == nullptr) return first;
  options_.expect_realm(hello->id.realm);
  if (!shard_id_.tier.knows(hello->id))
    throw ProtocolError(hello->id.text() + " does not commit to this aggregator");
  hello->via = peer.via;
  return first;
}

}  // namespace fedring::aggregator
