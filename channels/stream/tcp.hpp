// Streams over TCP.
#pragma once

#include <functional>
#include <memory>

#include "channels/runtime/loop.hpp"
#include "channels/stream/stream.hpp"
#include "job/address.hpp"

namespace fedring::channels {

/// Told when connecting has ended: how far the peer is, or zero if it was not reached.
using Reached = std::function<void(Duration round_trip)>;

/// Returns at once; reads and writes wait for the connection. They fail if connecting takes longer than
/// `patience`, or if the peer's host answers no probe for about that long while the connection is idle.
std::shared_ptr<Stream> dial(Loop& loop, const job::Address& address, Duration patience,
                             const std::optional<job::Proxy>& proxy = {}, Reached reached = {});

class Listener {
 public:
  using Accepted = std::function<void(std::shared_ptr<Stream>)>;

  /// Port 0 takes a free one, and "::" takes IPv4 too. Throws InputError if the address cannot be had.
  Listener(Loop& loop, const job::Binding& binding, Duration patience, Accepted accepted);
  ~Listener();
  Listener(Listener&&) = delete;

  [[nodiscard]] job::Address address() const;

 private:
  class Acceptor;
  std::shared_ptr<Acceptor> acceptor_;
};

/// The name of this host's interface that has this address or name.
std::optional<std::string> interface_of(const std::string& host);

/// The address of this host's interface towards `peer`. It sends nothing, but may block on a name lookup.
/// Throws InputError.
std::string host_facing(const job::Address& peer);

}  // namespace fedring::channels
