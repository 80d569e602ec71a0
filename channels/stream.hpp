// A reliable, ordered stream of bytes. Everything above it is indifferent to what carries them.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <system_error>

namespace fedring::channels {

/// One read and one write may be under way at a time. Each ends with its callback, also after `close`, and
/// its memory must last until then.
class Stream {
 public:
  using Done = std::function<void(std::error_code)>;

  virtual ~Stream() = default;

  /// Fills all of `bytes`.
  virtual void read(std::span<std::byte> bytes, Done done) = 0;
  /// Writes all of both.
  virtual void write(std::span<const std::byte> head, std::span<const std::byte> body, Done done) = 0;
  virtual void close() = 0;
  /// From now on a write ends only when little is left unsent, so that what is written next goes out soon.
  virtual void keep_backlog_short() = 0;
  /// For messages.
  [[nodiscard]] virtual std::string peer() const = 0;
};

}  // namespace fedring::channels
