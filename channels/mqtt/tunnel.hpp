// Tunnels: streams through the MQTT broker, for sites that may reach one port only.
//
// A process's tunnels share a second connection to the broker, so that tensors never hold up a heartbeat. A
// broker drops what it cannot queue. So each tunnel has at most a window of bytes unread, and a tunnel that
// finds a gap fails.
#pragma once

#include <memory>

#include "channels/mqtt/mqtt.hpp"

namespace fedring::channels {

class Tunnels {
 public:
  struct Caller {
    std::string name;
    std::string place;
    std::string reply_topic;
  };

  struct Options {
    Network network;
    std::string name;
    std::string subscription;
    Duration patience{};  ///< How long a peer may be silent.
    /// For the side that is called: says who sends on `topic`. Throws ProtocolError if nobody may.
    std::function<Caller(const std::string& topic)> caller_on;
    std::function<void(std::shared_ptr<Stream>)> accepted;
  };

  Tunnels(Loop& loop, Options options);
  /// Fails all its tunnels.
  ~Tunnels();
  Tunnels(Tunnels&&) = delete;

  /// Returns at once; reads and writes wait for whoever takes calls on `topic`.
  std::shared_ptr<Stream> dial(const std::string& topic);

 private:
  class Tunnel;
  class Multiplexer;
  std::unique_ptr<Multiplexer> multiplexer_;
};

}  // namespace fedring::channels
