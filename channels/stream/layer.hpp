// The base of the streams that are layered on something else and move the bytes themselves: TLS, parallel
// streams and tunnels. It holds the read and the write that are under way.
#pragma once

#include <array>
#include <memory>
#include <utility>

#include "channels/runtime/loop.hpp"
#include "channels/stream/stream.hpp"

namespace fedring::channels {

class Layer : public Stream, public std::enable_shared_from_this<Layer> {
 public:
  void read(std::span<std::byte> bytes, std::size_t least, Done done) final {
    reading_ = {bytes, least, std::move(done)};
    schedule();
  }

  void write(std::span<const std::byte> head, std::span<const std::byte> body, Done done) final {
    writing_ = {{head, body}, std::move(done)};
    schedule();
  }

  // The callbacks own this stream's owner. So the loop takes them over, which breaks that cycle even if the
  // loop never runs again.
  void close() final {
    fail({Fault::Step::use, "it was closed"});
    loop_.post([fault = fault_, reading = std::exchange(reading_, {}),
                writing = std::exchange(writing_, {})]() mutable {
      conclude(reading, fault);
      conclude(writing, fault);
    });
  }

 protected:
  struct Reading {
    std::span<std::byte> bytes;
    std::size_t least = 0;
    Done done;
    std::size_t moved = 0;

    [[nodiscard]] std::span<std::byte> room() const { return bytes.subspan(moved); }
    [[nodiscard]] bool satisfied() const { return moved >= least; }
  };

  struct Writing {
    std::array<std::span<const std::byte>, 2> parts;
    Done done;
    std::size_t moved = 0;

    /// The next bytes to write. Empty only when all have been written.
    [[nodiscard]] std::span<const std::byte> next() const {
      return moved < parts[0].size() ? parts[0].subspan(moved) : parts[1].subspan(moved - parts[0].size());
    }
  };

  explicit Layer(Loop& loop) : loop_(loop) {}

  /// Moves the bytes that can be moved, and then calls `conclude_finished`. It never runs inside a call of
  /// `read` or `write`.
  virtual void advance() = 0;
  /// Sets `fault_`, unless that is set already, and closes what carries the stream.
  virtual void fail(const Fault& fault) = 0;

  void schedule() {
    if (std::exchange(scheduled_, true)) return;
    loop_.post([self = shared_from_this()] {
      self->scheduled_ = false;
      self->advance();
    });
  }

  /// Calls back for the read and the write, if they are over. A write is not over until its bytes are
  /// `flushed`. The callbacks may start the next read and write.
  void conclude_finished(bool flushed = true) {
    const bool written = writing_ && writing_->next().empty() && flushed;
    if (reading_ && (reading_->satisfied() || fault_))
      conclude(reading_, reading_->satisfied() ? Fault{} : fault_);
    if (written || fault_) conclude(writing_, fault_);
  }

  std::optional<Reading> reading_;
  std::optional<Writing> writing_;
  Fault fault_;

 private:
  template <class Operation>
  static void conclude(std::optional<Operation>& operation, const Fault& fault) {
    if (const auto ended = std::exchange(operation, std::nullopt)) ended->done(fault, ended->moved);
  }

  Loop& loop_;
  bool scheduled_ = false;
};

}  // namespace fedring::channels
