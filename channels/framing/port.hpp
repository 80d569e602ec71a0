// Where a process accepts tensor connections. Anything may connect to a port, so a connection is *pending*
// until it has shown its certificate, if there is a kit, and sent a *greeting*: a whole first message for
// this job. Only then is it passed on. Connections that fail to do so are logged and closed.
//
// An empty greeting gets an empty answer, which shows the caller that the port can be reached. If an empty
// greeting has a transfer number, the connection is one of a set of parallel streams (see
// parallel_streams.hpp), and waits for substream 0 of that set.
#pragma once

#include <list>
#include <optional>

#include "channels/framing/link.hpp"
#include "channels/stream/network.hpp"
#include "channels/stream/tcp.hpp"

namespace fedring::channels {

class Port {
 public:
  struct Options {
    std::uint64_t job = 0;
    job::Binding listen;
    Duration patience{};
    std::uint16_t shard = 0;
    Network network;
    /// What others dial, if a gateway or a name stands in front. Port 0 means the port that is listened on.
    std::optional<job::Address> advertise;
    bool is_dialled = true;
    Duration failure_timeout = patience;  ///< How long a ring neighbour may be silent.
  };
  using Greeted = std::function<void(Link link, const Frame& frame, std::string_view message)>;

  /// If `greeted` throws ProtocolError, the connection is closed. Throws what Listener and Network throw.
  Port(Loop& loop, Options options, Greeted greeted);

  /// What others should dial. A port that listens on every interface gives the interface facing the broker.
  [[nodiscard]] job::Address address() const;
  /// Treats a stream that has come another way, such as a tunnel, like a new connection.
  void accept(std::shared_ptr<Stream> stream);

 private:
  struct PendingConnection {
    PendingConnection(Loop& loop, Link accepted) : link(std::move(accepted)), deadline(loop) {}

    Link link;
    Timer deadline;
    bool is_parallel = false;
    std::optional<Frame> as_substream;  ///< A substream's greeting, once that has been answered.
  };
  using PendingConnections = std::list<PendingConnection>;

  [[nodiscard]] Duration patience() const;
  PendingConnections::iterator await_greeting(std::shared_ptr<Stream> stream);
  void make_room();
  void on_greeting(PendingConnections::iterator connection, const Frame& frame, std::string_view message);
  void on_substream_greeting(PendingConnections::iterator connection, const Frame& frame);
  void reject(PendingConnections::iterator connection, const std::string& cause);

  Loop& loop_;
  Options options_;
  Greeted greeted_;
  PendingConnections pending_;
  Listener listener_;
};

/// Logs a connection that is closed for what it sent. Past a hundred in a minute, drops are only counted.
void log_dropped(const std::string& peer, const std::string& cause);

}  // namespace fedring::channels
