// Connections that behave as those of channels/ do. They are ordered while they last, and closed when a
// process dies. An end that hears no heartbeat for the timeout gives up, whether the route is blocked, the
// data is swallowed or the peer is frozen.
#pragma once

#include <set>

#include "orchestrator/simulation/world/world.hpp"

namespace fedring::simulation {

class Network;

/// One end of a connection. Destroying it closes the connection.
class Socket {
 public:
  Socket(Socket&&) noexcept = default;
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  /// `arrival` runs in the other process, unless its end has closed by then. `bulk` is the time on the wire.
  void send(Callback arrival, Duration bulk = {}) const;
  /// `closed` runs when the other end has gone.
  void on_close(Callback closed) const;

 private:
  friend class Network;
  class Wire;
  Socket(std::shared_ptr<Wire> wire, std::size_t side) : wire_(std::move(wire)), side_(side) {}

  std::shared_ptr<Wire> wire_;
  std::size_t side_;
};

class Network {
 public:
  Network(World& world, Duration timeout) : world_(world), timeout_(timeout) {}

  std::pair<Socket, Socket> connect(const ProcessRef& from, const ProcessRef& to);

  /// Drops the packets between two processes, or between one and all others if `other` is empty, for a time.
  void block(const std::string& one, const std::string& other, Duration time);
  /// Resets all connections of a process.
  void reset(const std::string& name);
  /// A random connection swallows all that is sent in one direction or in both, for good, and its ends stay
  /// open.
  void swallow_one();
  /// The same in both directions, for the open connections between two processes.
  void swallow_between(const std::string& one, const std::string& other);
  /// The peers of `process` hear no heartbeats for as long as it stays frozen.
  void note_freeze(const ProcessRef& process);

 private:
  friend class Socket;
  [[nodiscard]] std::vector<std::shared_ptr<Socket::Wire>> wires() const;
  [[nodiscard]] bool blocked(const std::string& one, const std::string& other) const;

  World& world_;
  Duration timeout_;
  std::multiset<std::pair<std::string, std::string>> blocks_;
  std::vector<std::weak_ptr<Socket::Wire>> wires_;
};

}  // namespace fedring::simulation
