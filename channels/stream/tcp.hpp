// Streams over TCP.
#pragma once

#include <functional>
#include <memory>

#include "channels/runtime/loop.hpp"
#include "channels/stream/stream.hpp"
#include "job/address.hpp"

namespace fedring::channels {

/// Called when connecting has ended, with the round trip to the peer, or zero if the peer was not reached.
using Reached = std::function<void(Duration round_trip)>;

/// Returns at once; reads and writes wait for the connection. They fail if connecting takes longer than
/// `patience`, or if the peer's host answers no keepalive for about that long while the connection is idle.
std::shared_ptr<Stream> dial(Loop& loop, const job::Address& address, Duration patience,
                             const std::optional<job::Proxy>& proxy = {}, Reached reached = {});

/// Accepts TCP connections. `accepted` must not destroy the listener.
class Listener {
 public:
  using Accepted = std::function<void(std::shared_ptr<Stream>)>;

  /// Port 0 takes a free port, and "::" takes IPv4 too. Throws InputError if the address cannot be bound.
  Listener(Loop& loop, const job::Binding& binding, Duration patience, Accepted accepted);
  ~Listener();
  Listener(Listener&&) = delete;

  [[nodiscard]] job::Address address() const;

 private:
  class Acceptor;
  std::unique_ptr<Acceptor> acceptor_;
};

/// The name of this host's interface that has this address or name.
std::optional<std::string> interface_of(const std::string& host);

/// The address of this host's interface towards `peer`. It sends nothing, but may block on a name lookup.
/// Throws InputError.
std::string host_facing(const job::Address& peer);

}  // namespace fedring::channels
