// The base of the streams that may be used while they are still connecting.
#pragma once

#include <utility>
#include <vector>

#include "channels/runtime/loop.hpp"
#include "channels/stream/stream.hpp"

namespace fedring::channels {

/// Holds calls back until `release`, and from then on passes them to the methods that end in `_now`.
class PendingStream : public Stream {
 public:
  void read(std::span<std::byte> bytes, std::size_t least, Done done) final {
    if (!pending_) return read_now(bytes, least, std::move(done));
    held_.emplace_back([=, this] { read_now(bytes, least, done); });
  }

  void write(std::span<const std::byte> head, std::span<const std::byte> body, Done done) final {
    if (!pending_) return write_now(head, body, std::move(done));
    held_.emplace_back([=, this] { write_now(head, body, done); });
  }

  void keep_backlog_short() final {
    when_made([this] { keep_backlog_short_now(); });
  }

 protected:
  [[nodiscard]] bool pending() const { return pending_; }

  void when_made(Callback call) {
    if (!pending_) return call();
    held_.push_back(std::move(call));
  }

  void release() {
    pending_ = false;
    for (const Callback& call : std::exchange(held_, {})) call();
  }

 private:
  virtual void read_now(std::span<std::byte> bytes, std::size_t least, Done done) = 0;
  virtual void write_now(std::span<const std::byte> head, std::span<const std::byte> body, Done done) = 0;
  virtual void keep_backlog_short_now() = 0;

  bool pending_ = true;
  std::vector<Callback> held_;
};

}  // namespace fedring::channels
