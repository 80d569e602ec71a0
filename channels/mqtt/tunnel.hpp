// Streams through the broker, for sites that may reach one port only.
//
// They share a connection of their own, so that tensors never hold up a heartbeat. A broker drops what it
// cannot queue, so each stream has only a window of bytes on their way, and one that finds a gap fails.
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
    Duration patience{};  ///< With a peer that is silent.
    /// For the side that is called: who sends on that topic. It throws ProtocolError if nobody may.
    std::function<Caller(const std::string& topic)> caller_on;
    std::function<void(std::shared_ptr<Stream>)> accepted;
  };

  Tunnels(Loop& loop, Options options);
  /// Its streams fail.
  ~Tunnels();
  Tunnels(Tunnels&&) = delete;

  /// Returns at once; reads and writes wait for whoever takes calls on `topic`.
  std::shared_ptr<Stream> dial(const std::string& topic);

 private:
  class Tunnel;
  class Exchange;
  std::unique_ptr<Exchange> exchange_;
};

}  // namespace fedring::channels
