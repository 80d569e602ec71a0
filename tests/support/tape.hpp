// A stream that writes to a string and reads from it. A read past the string's end fails.
#pragma once

#include "channels/stream/stream.hpp"

namespace fedring::test {

class Tape final : public channels::Stream {
 public:
  Tape(channels::Loop& loop, std::string& bytes, bool reads = true)
      : loop_(loop), bytes_(bytes), reads_(reads) {}

  void read(std::span<std::byte> into, std::size_t least, Done done) override {
    using channels::Fault;
    if (!reads_) return;
    const std::size_t count = bytes_.copy(reinterpret_cast<char*>(into.data()), into.size(), position_);
    position_ += count;
    loop_.post(
        [=] { done(count >= least ? Fault{} : Fault{Fault::Step::use, "Connection reset by peer"}, count); });
  }
  void write(std::span<const std::byte> head, std::span<const std::byte> body, Done done) override {
    for (const auto part : {head, body})
      bytes_.append(reinterpret_cast<const char*>(part.data()), part.size());
    loop_.post([=] { done({}, head.size() + body.size()); });
  }
  void close() override {}
  void keep_backlog_short() override {}
  [[nodiscard]] const channels::Peer& peer() const override { return peer_; }
  [[nodiscard]] std::uint64_t progress() const override { return position_; }

 private:
  channels::Loop& loop_;
  std::string& bytes_;
  bool reads_;
  channels::Peer peer_{"a tape"};
  std::size_t position_ = 0;
};

}  // namespace fedring::test
