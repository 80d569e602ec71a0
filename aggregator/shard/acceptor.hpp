// Accepts a shard's connections, on its port and over tunnels through the broker. A connection is admitted
// only if its certificate is that of whom it claims to be, and that party may talk to this shard.
#pragma once

#include "aggregator/process/server.hpp"
#include "aggregator/shard/shard_id.hpp"
#include "channels/framing/port.hpp"
#include "channels/mqtt/tunnel.hpp"
#include "roles/protocol/messages.hpp"

namespace fedring::aggregator {

class Acceptor {
 public:
  /// `first` is a committer's Hello, or on the coordinator also another shard's RegisterShard.
  using Admitted = std::function<void(channels::Link link, const roles::Upstream& first)>;

  /// `options` must outlive this object.
  Acceptor(channels::Loop& loop, const ShardId& shard_id, const Options& options, Admitted admitted);
  Acceptor(Acceptor&&) = delete;

  /// The address that committers and shards dial.
  [[nodiscard]] job::Address address() const { return port_.address(); }

 private:
  /// Decodes a connection's first message. Throws ProtocolError if `peer` may not send it.
  [[nodiscard]] roles::Upstream authorize(const channels::Peer& peer, std::string_view message) const;

  ShardId shard_id_;
  const Options& options_;
  // Declared before `port_`, which closes the tunnels that are not admitted yet when it is destroyed.
  std::optional<channels::Tunnels> tunnels_;
  channels::Port port_;
};

}  // namespace fedring::aggregator
