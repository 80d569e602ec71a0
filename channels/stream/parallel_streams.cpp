#include "channels/stream/parallel_streams.hpp"

#include <algorithm>
#include <cassert>
#include <list>
#include <random>
#include <utility>

#include "channels/framing/link.hpp"
#include "channels/stream/layer.hpp"
#include "channels/stream/pending_stream.hpp"
#include "channels/stream/silence.hpp"
#include "diagnostics/log.hpp"

namespace fedring::channels {
namespace {

/// Small enough for a new connection's send buffer, so that no substream waits while another one starts.
constexpr std::uint64_t turn_bytes = 32 << 10;
constexpr Duration far_round_trip = std::chrono::milliseconds(20);
/// A committer has one `patience` in which to reach all shards, and dials them in two phases. Each phase may
/// spend a quarter of `patience` on substreams, if that is several round trips.
constexpr int fewest_round_trips_in_patience = 32;
constexpr Duration longest_wait_for_substreams = std::chrono::seconds(5);

/// The byte in front of each turn. Any other byte between turns is a heartbeat. Its value is the sender's
/// heartbeat period in `heartbeat_unit`s, plus one.
constexpr std::byte turn_mark{0};
constexpr Duration heartbeat_unit = std::chrono::milliseconds(10);

class ParallelStreams final : public Layer {
 public:
  ParallelStreams(Loop& loop, Substreams streams, Duration patience)
      : Layer(loop), patience_(patience), grace_(loop), heartbeats_(loop), checks_(loop) {
    for (auto& stream : streams) substreams_.push_back({std::move(stream)});
  }

  void start() {
    for (Substream& substream : substreams_) watch(substream);
  }

  void keep_backlog_short() override {
    for (const Substream& substream : substreams_) substream.stream->keep_backlog_short();
  }
  [[nodiscard]] const Peer& peer() const override { return substreams_.front().stream->peer(); }
  [[nodiscard]] std::uint64_t progress() const override {
    return in_.position + substreams_[place_of(in_)].stream->progress();
  }

  // A substream that is in the middle of a turn is not watched here. The stream's reader times its silence.
  void watch_connections(Duration timeout) override {
    if (fault_) return;
    heartbeat_ = static_cast<std::byte>(heartbeat_period(timeout) / heartbeat_unit + 1);
    heartbeats_.every(heartbeat_period(timeout), [this] { send_heartbeats(); });
    checks_.every(silence_check_period(timeout), [this, timeout] { check_silence(timeout); });
    send_heartbeats();
  }

 private:
  struct Substream {
    std::shared_ptr<Stream> stream;
    std::array<std::byte, 1> mark{};
    std::optional<Fault> watched;  // How the read of the next turn's mark has ended.
    bool is_sending_heartbeat = false;
    Silence silence;
  };

  struct Direction {
    std::uint64_t position = 0;
    bool busy = false;
    bool in_turn = false;  // The mark of the turn at `position` has been read or written.

    [[nodiscard]] std::size_t within_turn(std::size_t bytes) const {
      return std::min(bytes, turn_bytes - position % turn_bytes);
    }
  };

  [[nodiscard]] std::size_t place_of(const Direction& direction) const {
    return direction.position / turn_bytes % substreams_.size();
  }
  Substream& substream_of(const Direction& direction) { return substreams_[place_of(direction)]; }

  // Reads the mark of a substream's next turn, as only a read reveals that a substream has ended. Earlier
  // turns may still be on their way then, as when the peer has closed all substreams after its last message.
  // So the stream gets a grace period before it fails.
  void watch(Substream& substream) {
    substream.watched.reset();
    substream.stream->read(
        substream.mark, 1, [this, self = shared_from_this(), &substream](const Fault& fault, std::size_t) {
          if (!fault && !fault_ && substream.mark.front() != turn_mark) {
            peers_period_ = (std::to_integer<int>(substream.mark.front()) - 1) * heartbeat_unit;
            return watch(substream);
          }
          substream.watched = fault;
          if (fault && !fault_ && !std::exchange(has_lost_substream_, true))
            grace_.after(patience_, [this, fault] { fail(fault); });
          advance();
        });
  }

  void send_heartbeats() {
    for (Substream& substream : substreams_) {
      if (substream.is_sending_heartbeat || (&substream == &substream_of(out_) && out_.in_turn)) continue;
      substream.is_sending_heartbeat = true;
      substream.stream->write({}, std::span(&heartbeat_, 1),
                              [this, self = shared_from_this(), &substream](const Fault&, std::size_t) {
                                substream.is_sending_heartbeat = false;
                                advance();
                              });
    }
  }

  void check_silence(Duration timeout) {
    for (Substream& substream : substreams_) {
      if (substream.watched) {
        substream.silence.reset();
      } else if (substream.silence.check(substream.stream->progress(), silence_check_period(timeout)) >=
                 longest_silence(timeout, peers_period_)) {
        return fail({Fault::Step::use, "one of its parallel streams was silent"});
      }
    }
  }

  void advance() override {
    if (wants_bytes() && !in_.in_turn) open_turn(substream_of(in_));
    if (wants_bytes() && in_.in_turn) read_on(substream_of(in_));
    const bool has_bytes = !fault_ && !out_.busy && writing_ && !writing_->next().empty();
    if (has_bytes && !substream_of(out_).is_sending_heartbeat) write_on(substream_of(out_));
    conclude_finished();
  }

  [[nodiscard]] bool wants_bytes() const {
    return !fault_ && !in_.busy && reading_ && !reading_->satisfied();
  }

  void open_turn(const Substream& substream) {
    if (!substream.watched) return;
    if (*substream.watched) return fail(*substream.watched);
    in_.in_turn = true;
  }

  void read_on(Substream& substream) {
    const std::span room = reading_.value().room();
    in_.busy = true;
    substream.stream->read(
        room.first(in_.within_turn(room.size())), 1,
        [this, self = shared_from_this(), &substream](const Fault& fault, std::size_t count) {
          note(in_, reading_, fault, count);
          if (!fault_ && !in_.in_turn) watch(substream);
          advance();
        });
  }

  void write_on(const Substream& substream) {
    const std::span next = writing_.value().next();
    const std::span body = next.first(out_.within_turn(next.size()));
    const std::span<const std::byte> mark(&turn_mark, std::exchange(out_.in_turn, true) ? 0 : 1);
    out_.busy = true;
    substream.stream->write(mark, body,
                            [this, self = shared_from_this(), body](const Fault& fault, std::size_t) {
                              note(out_, writing_, fault, body.size());
                              advance();
                            });
  }

  template <class Operation>
  void note(Direction& direction, std::optional<Operation>& operation, const Fault& fault,
            std::size_t count) {
    const std::uint64_t position = direction.position + count;
    direction = {.position = position, .in_turn = position % turn_bytes != 0};
    if (fault) fail(fault);
    if (operation && !fault_) operation->moved += count;
  }

  void fail(const Fault& fault) override {
    if (fault_) return;
    fault_ = fault;
    for (Timer* timer : {&grace_, &heartbeats_, &checks_}) timer->cancel();
    for (const Substream& substream : substreams_) substream.stream->close();
    schedule();
  }

  std::vector<Substream> substreams_;
  Duration patience_;
  bool has_lost_substream_ = false;
  Timer grace_;
  Timer heartbeats_;
  Timer checks_;
  std::byte heartbeat_{};
  Duration peers_period_{};
  Direction in_;
  Direction out_;
};

/// A stream that is being dialled. It is not yet known whether one connection or parallel ones will carry it.
class ParallelDial final : public PendingStream {
 public:
  ParallelDial(Loop& loop, Fence fence, Duration patience)
      : loop_(loop), fence_(fence), patience_(patience), deadline_(loop) {}

  void start(const DialSubstream& dial, const Callback& on_parallel) {
    carrier_ = dial(undecided_.wrap([this, dial, on_parallel](Duration round_trip) {
      if (round_trip < far_round_trip || patience_ < fewest_round_trips_in_patience * round_trip)
        return settle();
      on_parallel();
      add_substreams(dial);
    }));
  }

  void close() override {
    settle();
    carrier_->close();
  }

  [[nodiscard]] const Peer& peer() const override { return carrier_->peer(); }
  [[nodiscard]] std::uint64_t progress() const override { return carrier_->progress() + answers_; }
  void watch_connections(Duration timeout) override {
    when_made([this, timeout] { carrier_->watch_connections(timeout); });
  }

 private:
  void read_now(std::span<std::byte> bytes, std::size_t least, Done done) override {
    carrier_->read(bytes, least, std::move(done));
  }

  void write_now(std::span<const std::byte> head, std::span<const std::byte> body, Done done) override {
    carrier_->write(head, body, std::move(done));
  }

  void keep_backlog_short_now() override { carrier_->keep_backlog_short(); }

  void add_substreams(const DialSubstream& dial) {
    std::random_device random;
    number_ = std::uniform_int_distribution<std::uint64_t>(1)(random);
    deadline_.after(std::min(patience_ / 4, longest_wait_for_substreams),
                    [this] { fall_back("they take too long"); });
    for (std::size_t place = 1; place < parallel_stream_count; ++place) {
      Link& link = links_.emplace_back(dial({}), fence_);
      link.on_failure([this](const std::string& cause, bool) { fall_back(cause); });
      link.send({Frame::Kind::message, number_, place}, {});
      link.receive_message([this](const auto&...) { count_answer(); }, 0);
    }
  }

  // Substream 0 sends its greeting last, so until then the port can still take it for an ordinary connection.
  void count_answer() {
    if (++answers_ < links_.size()) return;
    deadline_.cancel();
    Link& first = links_.emplace_front(carrier_, fence_);
    first.on_failure([this](const std::string&, bool) { settle(); });
    first.send({Frame::Kind::message, number_, 0}, {}, [this] {
      Substreams substreams;
      for (Link& link : links_) substreams.push_back(link.release());
      carrier_ = combine_streams(loop_, std::move(substreams), patience_);
      settle();
    });
  }

  void fall_back(const std::string& cause) {
    log::info("going on with one connection to {}, as further ones fail: {}", peer().name, cause);
    settle();
  }

  void settle() {
    undecided_.cancel();
    deadline_.cancel();
    links_.clear();
    release();
  }

  Loop& loop_;
  Fence fence_;
  Duration patience_;
  std::shared_ptr<Stream> carrier_;
  std::uint64_t number_ = 0;  // The random number by which the port matches the substreams.
  std::list<Link> links_;
  std::size_t answers_ = 0;
  Timer deadline_;
  CancellationGuard undecided_;
};

}  // namespace

std::shared_ptr<Stream> combine_streams(Loop& loop, Substreams substreams, Duration patience) {
  assert(!substreams.empty());
  auto stream = std::make_shared<ParallelStreams>(loop, std::move(substreams), patience);
  stream->start();
  return stream;
}

std::shared_ptr<Stream> dial_parallel(Loop& loop, const DialSubstream& dial, Fence fence, Duration patience,
                                      const Callback& on_parallel) {
  auto stream = std::make_shared<ParallelDial>(loop, fence, patience);
  stream->start(dial, on_parallel);
  return stream;
}

}  // namespace fedring::channels
