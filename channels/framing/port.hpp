// Where a process takes tensor connections. Anything may connect to a port, so a connection is passed on only
// once it has shown its certificate, if there is a kit, and sent a whole first message for this job. The
// others are logged and closed. An empty first message is answered in kind, which shows that the way is open.
// If it bears a braid's number, the connection then waits for the braid's first strand.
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
    /// What others dial, if a gateway or a name stands in front. Port 0 is the one that it listens on.
    std::optional<job::Address> advertise;
    bool is_dialled = true;
    Duration failure_timeout = patience;  ///< For a ring-mate that is silent.
  };
  using Greeted = std::function<void(Link link, const Frame& frame, std::string_view message)>;

  /// If `greeted` throws ProtocolError, the connection is turned away. Throws InputError as Listener and
  /// Network do.
  Port(Loop& loop, Options options, Greeted greeted);

  /// What others should dial. If it listens on every interface, that is the one facing the broker.
  [[nodiscard]] job::Address address() const;
  /// For a stream that has come another way.
  void accept(std::shared_ptr<Stream> stream);

 private:
  struct Stranger {
    Stranger(Loop& loop, Link accepted) : link(std::move(accepted)), deadline(loop) {}

    Link link;
    Timer deadline;
    bool is_parallel = false;
    std::optional<Frame> as_substream;  ///< Its greeting, once that has been answered.
  };
  using Strangers = std::list<Stranger>;

  [[nodiscard]] Duration patience() const;
  Strangers::iterator await_greeting(std::shared_ptr<Stream> stream);
  void make_room();
  void hear(Strangers::iterator stranger, const Frame& frame, std::string_view message);
  void hear_substream(Strangers::iterator stranger, const Frame& frame);
  void turn_away(Strangers::iterator stranger, const std::string& cause);

  Loop& loop_;
  Options options_;
  Greeted greeted_;
  Strangers strangers_;
  Listener listener_;
};

/// Logs a connection that is closed for what it sent. Past a hundred in a minute, they are only counted.
void log_dropped(const std::string& peer, const std::string& cause);

}  // namespace fedring::channels
