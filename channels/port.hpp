// Where a process takes tensor connections. Anything may connect to a port, so a connection is passed on only
// once it has sent a whole first message for this job. The others are logged and closed.
#pragma once

#include <list>
#include <optional>

#include "channels/link.hpp"
#include "channels/tcp.hpp"

namespace fedring::channels {

class Port {
 public:
  struct Options {
    std::uint64_t job = 0;
    job::Address listen;
    Duration patience{};
    std::uint16_t shard = 0;
  };
  using Greeted = std::function<void(Link link, const Frame& frame, std::string_view message)>;

  /// If `greeted` throws Garbled, the connection is turned away. Throws InputError as Listener does.
  Port(Loop& loop, const Options& options, Greeted greeted);

  /// What others should dial. If the port listens on every interface, that is the one facing `broker`.
  [[nodiscard]] job::Address address(const job::Address& broker) const;

 private:
  struct Stranger {
    Stranger(Loop& loop, Link accepted) : link(std::move(accepted)), deadline(loop) {}

    Link link;
    Timer deadline;
  };
  using Strangers = std::list<Stranger>;

  void accept(std::shared_ptr<Stream> stream);
  void turn_away(Strangers::iterator stranger, const std::string& cause);

  Loop& loop_;
  Options options_;
  Greeted greeted_;
  Strangers strangers_;
  Listener listener_;
};

/// Logs a connection that is closed for what it sent.
void log_dropped(const std::string& peer, const std::string& cause);

}  // namespace fedring::channels
