#include "channels/framing/link.hpp"

#include <fmt/core.h>

#include <cassert>
#include <deque>
#include <optional>
#include <utility>

#include "channels/stream/silence.hpp"
#include "tensor/hash.hpp"

namespace fedring::channels {

using tensor::Buffer;

// The link's state. It outlives the Link for as long as a read or write of the stream still uses its memory.
class Link::Core : public std::enable_shared_from_this<Core> {
 public:
  struct Outgoing {
    Frame frame;
    Buffer payload;
    Callback sent;
    std::optional<trust::Cipher> cipher;
    std::uint64_t written = 0;
  };

  Core(std::shared_ptr<Stream> stream, Fence fence) : stream_(std::move(stream)), fence_(fence) {}

  void mute() {
    closed_ = true;
    failed_ = nullptr;
    request_.reset();
    queue_.clear();
  }

  void close() {
    mute();
    heartbeats_.reset();
    checks_.reset();
    stream_->close();
  }

  void on_failure(Failed failed) { failed_ = std::move(failed); }

  void count_into(ByteCounts& counts) {
    counts.received += own_counts_.received;
    counts.sent += own_counts_.sent;
    counts_ = &counts;
  }

  [[nodiscard]] const std::shared_ptr<Stream>& stream() const { return stream_; }
  [[nodiscard]] bool has_heartbeats() const { return heartbeats_ || checks_; }

  void send(Outgoing outgoing) {
    if (closed_) return;
    queue_.push_back(std::move(outgoing));
    if (!writing_) write_next();
  }

  void receive(Place place, Received received) {
    if (closed_) return;
    request_ = {std::move(place), std::move(received)};
    if (header_read_) return loop_->post([self = shared_from_this()] { self->take_header(); });
    if (!reading_) read_header();
  }

  // The first heartbeat is queued like any frame, so that it cannot overtake the greeting. Later ones bypass
  // the queue: see `write_heartbeat`.
  void send_heartbeats(Loop& loop, Duration timeout) {
    const Duration period = heartbeat_period(timeout);
    heartbeats_.emplace(loop).every(period, [this, period] {
      if (!writing_ && !std::exchange(has_written_, false)) write_heartbeat(period);
    });
    send({heartbeat(period)});
  }

  void expect_heartbeats(Loop& loop, Duration timeout) {
    loop_ = &loop;
    stream_->watch_connections(timeout);
    checks_.emplace(loop).every(silence_check_period(timeout), [this, timeout] { check_silence(timeout); });
  }

 private:
  struct Request {
    Place place;
    Received received;
  };

  static Frame heartbeat(Duration period) {
    return {.kind = Frame::Kind::heartbeat,
            .offset = static_cast<std::uint64_t>(period.count()),
            .checked = false};
  }

  // An idle link reads the next header ahead, so that it hears heartbeats.
  void check_silence(Duration timeout) {
    if (closed_) return;
    if (header_read_) return silence_.reset();
    if (!reading_) read_header();
    const Duration limit = longest_silence(timeout, peers_period_);
    if (silence_.check(stream_->progress(), silence_check_period(timeout)) < limit) return;
    const auto self = shared_from_this();
    fail(fmt::format("the connection was silent for {:g} s", std::chrono::duration<double>(limit).count()),
         false);
  }

  void read_header() {
    reading_ = true;
    stream_->read(incoming_header_, incoming_header_.size(),
                  [self = shared_from_this()](const Fault& fault, std::size_t) {
                    self->reading_ = false;
                    self->header_read_ = fault;
                    self->take_header();
                  });
  }

  // Like a frame, the end of the connection is not reported until `receive` asks: the peer may rightly be
  // done first.
  void take_header() {
    if (!header_read_ || (*header_read_ && !request_)) return;
    guarded([this] { dispatch(decode(incoming_header_)); })(Fault(*header_read_), 0);
  }

  void dispatch(const Frame& frame) {
    if (fence_.view == 0) fence_.view = frame.fence.view;
    if (frame.fence.shard != fence_.shard) throw ProtocolError("a frame is for another shard");
    if (frame.fence != fence_) throw ProtocolError("a frame is for another job or view");
    if (frame.kind == Frame::Kind::heartbeat) {
      peers_period_ = Duration(std::min<std::uint64_t>(frame.offset, longest_heartbeat_period.count()));
      header_read_.reset();
      return read_header();  // Either there is a request, or the link is reading ahead.
    }
    const std::optional<Request> request = std::exchange(request_, std::nullopt);
    if (!request) return;
    header_read_.reset();
    read_payload(frame, request->place(frame), request->received);
  }

  /// Wraps the continuation of a read or write. A fault or a ProtocolError then fails the link.
  template <class Next>
  Stream::Done guarded(Next next) {
    return [self = shared_from_this(), next = std::move(next)](const Fault& fault, std::size_t) {
      if (self->closed_) return;
      if (fault) return self->fail(fault.cause, fault.refusal);
      try {
        next();
      } catch (const ProtocolError& violation) {
        self->fail(violation.what(), true);
      }
    };
  }

  void fail(const std::string& cause, bool is_protocol_error) {
    const Failed failed = std::move(failed_);
    close();
    if (failed) failed(cause, is_protocol_error);
  }

  void read_payload(const Frame& frame, const Buffer& payload, const Received& received) {
    if (payload.size() != frame.length) throw ProtocolError("a frame has the wrong length");
    reading_ = true;
    stream_->read(payload.bytes(), payload.size(), guarded([this, frame, payload, received] {
                    reading_ = false;
                    counts_->received += sizeof(FrameBytes) + payload.size();
                    if (frame.checked && tensor::hash(payload.bytes()) != frame.checksum) {
                      throw ProtocolError("a frame does not match its checksum");
                    }
                    received(frame, payload);
                  }));
  }

  // Each link encrypts into a buffer of its own, so the pieces are small.
  Buffer next_piece_of(const Outgoing& outgoing) {
    constexpr std::size_t most_encrypted = std::size_t{128} << 10U;
    if (outgoing.frame.kind == Frame::Kind::message) return outgoing.payload;
    if (!outgoing.cipher) return outgoing.payload.slice(outgoing.written, chunk_bytes);
    const Buffer plain = outgoing.payload.slice(outgoing.written, most_encrypted);
    if (encrypted_.size() < plain.size()) encrypted_ = Buffer::unpooled(plain.size());
    Buffer piece = encrypted_.slice(0, plain.size());
    outgoing.cipher->apply(plain.bytes(), piece.bytes(), outgoing.written);
    return piece;
  }

  void write_next() {
    Outgoing& next = queue_.front();
    const Buffer piece = next_piece_of(next);
    Frame frame = next.frame;
    frame.offset += next.written;
    frame.fence = fence_;
    frame.length = static_cast<std::uint32_t>(piece.size());
    if (frame.checked) frame.checksum = tensor::hash(piece.bytes());
    outgoing_header_ = encode(frame);

    next.written += piece.size();
    if (frame.kind != Frame::Kind::heartbeat) counts_->sent += sizeof(FrameBytes) + piece.size();
    writing_ = has_written_ = true;
    stream_->write(outgoing_header_, piece.bytes(),
                   [this, piece, done = guarded([this] { wrote(); })](const Fault& fault, std::size_t count) {
                     writing_ = false;
                     done(fault, count);
                   });
  }

  // A periodic heartbeat bypasses the queue, so that a muted link still sends it. Its failure is ignored, as
  // the peer may rightly be done with the link. If not, the next write or read fails too.
  void write_heartbeat(Duration period) {
    Frame frame = heartbeat(period);
    frame.fence = fence_;
    outgoing_header_ = encode(frame);
    writing_ = true;
    stream_->write(outgoing_header_, {}, [self = shared_from_this()](const Fault&, std::size_t) {
      self->writing_ = false;
      if (!self->queue_.empty()) self->write_next();
    });
  }

  void wrote() {
    Callback sent;
    if (queue_.front().written == queue_.front().payload.size()) {
      sent = std::move(queue_.front().sent);
      queue_.pop_front();
      encrypted_ = {};
    }
    if (!queue_.empty()) write_next();
    if (sent) sent();
  }

  std::shared_ptr<Stream> stream_;
  Fence fence_;
  Failed failed_;
  bool closed_ = false;
  ByteCounts own_counts_;
  ByteCounts* counts_ = &own_counts_;
  FrameBytes incoming_header_{};
  FrameBytes outgoing_header_{};
  std::deque<Outgoing> queue_;
  Buffer encrypted_;
  bool writing_ = false;
  bool has_written_ = false;  // Since a heartbeat was last due.

  std::optional<Request> request_;
  bool reading_ = false;
  // How the read of `incoming_header_` has ended. Empty once the header has been dealt with.
  std::optional<Fault> header_read_;

  Loop* loop_ = nullptr;
  std::optional<Timer> heartbeats_;
  std::optional<Timer> checks_;
  Duration peers_period_{};
  Silence silence_;
};

Link::Link(std::shared_ptr<Stream> stream, Fence fence)
    : core_(std::make_shared<Core>(std::move(stream), fence)) {}

Link::~Link() {
  if (core_) core_->close();
}

void Link::on_failure(Failed failed) { core_->on_failure(std::move(failed)); }

void Link::send_heartbeats(Loop& loop, Duration timeout) { core_->send_heartbeats(loop, timeout); }

void Link::expect_heartbeats(Loop& loop, Duration timeout) { core_->expect_heartbeats(loop, timeout); }

void Link::mute() { core_->mute(); }

std::shared_ptr<Stream> Link::release() {
  assert(!core_->has_heartbeats());
  mute();
  return std::exchange(core_, nullptr)->stream();
}

void Link::count_into(ByteCounts& counts) { core_->count_into(counts); }

void Link::keep_backlog_short() { core_->stream()->keep_backlog_short(); }

const Peer& Link::peer() const { return core_->stream()->peer(); }

void Link::send(const Frame& frame, Buffer payload, Callback sent,
                const std::optional<trust::Cipher>& cipher) {
  core_->send({frame, std::move(payload), std::move(sent), cipher});
}

void Link::send_message(std::string_view text, Callback sent) {
  send({Frame::Kind::message}, Buffer::copy_of(text), std::move(sent));
}

void Link::receive(Place place, Received received) { core_->receive(std::move(place), std::move(received)); }

void Link::receive_message(Received received, std::size_t longest) {
  const auto place = [longest](const Frame& frame) {
    if (frame.kind != Frame::Kind::message || !frame.checked) throw ProtocolError("a message was due");
    if (frame.length > longest) throw ProtocolError("a message is too long");
    return Buffer::unpooled(frame.length);
  };
  receive(place, std::move(received));
}

}  // namespace fedring::channels
