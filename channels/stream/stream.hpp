// A reliable, ordered stream of bytes. Everything above it is indifferent to what carries them.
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
  bool refusal = false;  ///< Somebody said no, so trying again will not help.

  explicit operator bool() const { return step != Step::none; }
};

struct Peer {
  std::string name;                      ///< For messages.
  std::string host;                      ///< The same for all connections from one place.
  std::string via;                       ///< "tcp", "tls" or "mqtt"
  std::optional<job::Principal> proven;  ///< By its certificate. It is known once anything has been read.
};

/// One read and one write may be under way at a time. Each ends with its callback, also after `close`, and
/// its memory must last until then.
class Stream {
 public:
  using Done = std::function<void(const Fault&, std::size_t bytes)>;

  virtual ~Stream() = default;

  /// Ends once `least` bytes or more are there.
  virtual void read(std::span<std::byte> bytes, std::size_t least, Done done) = 0;
  /// Writes all of both.
  virtual void write(std::span<const std::byte> head, std::span<const std::byte> body, Done done) = 0;
  virtual void close() = 0;
  /// From now on a write ends only when little is left unsent, so that what is written next goes out soon.
  virtual void keep_backlog_short() = 0;
  [[nodiscard]] virtual const Peer& peer() const = 0;
  /// A number that changes with each byte that arrives for a read, long before a large read ends.
  [[nodiscard]] virtual std::uint64_t progress() const = 0;
  /// A stream of several connections fails from now on if any of them is silent for `timeout`. Its peer does
  /// the same.
  virtual void watch_connections(Duration /*timeout*/) {}
};

}  // namespace fedring::channels
