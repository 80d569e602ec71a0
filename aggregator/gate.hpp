// The ways into a shard: its port, and tunnels through the broker. A connection gets past it only if its
// certificate is that of whom it claims to be, and that one has business here.
#pragma once

#include "aggregator/post.hpp"
#include "aggregator/server.hpp"
#include "channels/port.hpp"
#include "channels/tunnel.hpp"
#include "roles/messages.hpp"

namespace fedring::aggregator {

class Gate {
 public:
  /// `first` is a hello, or on the root's shard 0 another shard's enlisting.
  using Admitted = std::function<void(channels::Link link, const roles::Upstream& first)>;

  /// `options` must outlive it.
  Gate(channels::Loop& loop, const Post& post, const Options& options, Admitted admitted);
  Gate(Gate&&) = delete;

  /// What others dial.
  [[nodiscard]] job::Address address() const { return port_.address(); }

 private:
  [[nodiscard]] roles::Upstream vet(const channels::Peer& peer, std::string_view message) const;

  Post post_;
  const Options& options_;
  std::optional<channels::Tunnels> tunnels_;  // Before the port, whose strangers hang up through it.
  channels::Port port_;
};

}  // namespace fedring::aggregator
