// The ways into a shard: its port, and tunnels through the broker. A connection gets past it only if its
// certificate is that of whom it claims to be, and that one has business here.
#pragma once

#include "aggregator/process/server.hpp"
#include "aggregator/shard/shard_id.hpp"
#include "channels/framing/port.hpp"
#include "channels/mqtt/tunnel.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::aggregator {

class Acceptor {
 public:
  /// `first` is a hello, or on the root's shard 0 another shard's enlisting.
  using Admitted = std::function<void(channels::Link link, const roles::Upstream& first)>;

  /// `options` must outlive it.
  Acceptor(channels::Loop& loop, const ShardId& shard_id, const Options& options, Admitted admitted);
  Acceptor(Acceptor&&) = delete;

  /// What others dial.
  [[nodiscard]] job::Address address() const { return port_.address(); }

 private:
  [[nodiscard]] roles::Upstream vet(const channels::Peer& peer, std::string_view message) const;

  ShardId shard_id_;
  const Options& options_;
  std::optional<channels::Tunnels> tunnels_;  // Before the port, whose strangers hang up through it.
  channels::Port port_;
};

}  // namespace fedring::aggregator
