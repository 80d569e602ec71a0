// A reliable, ordered stream of bytes. The layers above do not care what carries the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "channels/runtime/loop.hpp"
#include "job/principal.hpp"

namespace fedring::channels {

/// Why a connection could not be made, or has ended.
struct Fault {
  /// In the order in which a connection goes through them.
  enum class Step : std::uint8_t { none, lookup, reach, proxy, tls, login, use };

  Step step = Step::none;
  std::string cause;
  bool refusal = false;  ///< The peer or a proxy refused, so trying again will not help.

  explicit operator bool() const { return step != Step::none; }
};

struct Peer {
  std::string name;  ///< For messages.
  std::string host;  ///< The same for all connections from one place.
  std::string via;   ///< "tcp", "tls" or "mqtt"
  /// Who the certificate says the peer is. Known once anything has been read.
  std::optional<job::Principal> proven;
};

/// One read and one write may be under way at a time. Each ends with its callback, even after `close`, and
/// its memory must last until then.
class Stream {
 public:
  using Done = std::function<void(const Fault&, std::size_t bytes)>;

  virtual ~Stream() = default;

  /// Ends once at least `least` bytes have been read.
  virtual void read(std::span<std::byte> bytes, std::size_t least, Done done) = 0;
  /// Writes all of `head` and then all of `body`.
  virtual void write(std::span<const std::byte> head, std::span<const std::byte> body, Done done) = 0;
  virtual void close() = 0;
  /// From now on a write ends only when little is left unsent, so that what is written next goes out soon.
  virtual void keep_backlog_short() = 0;
  [[nodiscard]] virtual const Peer& peer() const = 0;
  /// A number that changes with each byte that arrives for a read, long before a large read ends.
  [[nodiscard]] virtual std::uint64_t progress() const = 0;
  /// From now on, a stream of several connections fails if any of them is silent for `timeout`. The peer must
  /// make the same call.
  virtual void watch_connections(Duration /*timeout*/) {}
};

}  // namespace fedring::channels
