#include "channels/mqtt/tunnel.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <random>

#include "channels/mqtt/tunnel_packet.hpp"
#include "channels/stream/layer.hpp"
#include "channels/stream/silence.hpp"

namespace fedring::channels {
namespace {

/// A packet shows the peer nothing until it is whole, so packets start small and grow as fast as the link
/// allows.
constexpr std::size_t first_packet_bytes = 4 << 10;
constexpr std::uint64_t packets_in_a_window = 16;
constexpr std::uint64_t window = packets_in_a_window * packet_bytes;
constexpr std::uint64_t short_window = 2 * packet_bytes;
constexpr Duration tick_period = std::chrono::milliseconds(100);

}  // namespace

class Tunnels::Tunnel final : public Layer {
 public:
  /// `mqtt` must last until the tunnel has failed.
  Tunnel(Loop& loop, Mqtt& mqtt, std::uint64_t id, Caller other, bool answered)
      : Layer(loop),
        mqtt_(mqtt),
        id_(id),
        topic_(std::move(other.reply_topic)),
        peer_{std::move(other.name), std::move(other.place), "mqtt"},
        answered_(answered) {
    signal();
  }

  void keep_backlog_short() override { window_ = short_window; }
  [[nodiscard]] const Peer& peer() const override { return peer_; }
  [[nodiscard]] std::uint64_t progress() const override { return received_; }

  [[nodiscard]] bool failed() const { return static_cast<bool>(fault_); }
  [[nodiscard]] bool answered() const { return answered_; }

  void hear(const PacketHeader& header, std::string_view data) {
    if (fault_) return;
    ++packets_heard_;
    answered_ = true;
    if (header.kind == PacketHeader::Kind::open) return signal();
    if (header.kind == PacketHeader::Kind::close) return end("the other end closed the connection");
    if (header.offset != received_) return give_up("the broker has dropped a message");
    if (header.consumed > sent_ || received_ + data.size() - consumed_ > window)
      return give_up("it does not keep to its window");
    acknowledged_ = std::max(acknowledged_, header.consumed);
    received_ += data.size();
    if (!data.empty() && (inbox_.empty() || inbox_.back().size() >= packet_bytes / 2)) inbox_.emplace_back();
    if (!data.empty()) inbox_.back() += data;
    advance();
  }

  // The other side may not have subscribed yet, so `open` is repeated until that side answers.
  void tick(Duration patience) {
    if (silence_.check(packets_heard_, tick_period) > patience)
      return give_up("nothing answers through the broker");
    const std::uint64_t moved = acknowledged_ - std::exchange(acknowledged_at_tick_, acknowledged_);
    packet_size_ = std::clamp(moved / 2, packet_size_, packet_bytes);
    if (!has_unsent()) send_stall_.reset();
    if (send_stall_.check(acknowledged_, tick_period) > patience) return give_up("it takes no data");
    if (!answered_ || steady_time() - published_at_ > patience / 4) signal();
  }

  void give_up(const std::string& cause) {
    if (!fault_) publish(packet(PacketHeader::Kind::close));
    end(cause);
  }

 private:
  void fail(const Fault& fault) override { give_up(fault.cause); }

  [[nodiscard]] bool has_unsent() const { return writing_ && !writing_->next().empty(); }

  [[nodiscard]] std::size_t packet_size() const {
    return std::min(packet_size_, mqtt_.largest_payload(topic_) - sizeof(PacketHeader));
  }

  [[nodiscard]] std::string packet(PacketHeader::Kind kind) const {
    return packet_of({.kind = kind, .tunnel = id_, .offset = sent_, .consumed = consumed_});
  }

  void signal() { publish(packet(answered_ ? PacketHeader::Kind::data : PacketHeader::Kind::open)); }

  void publish(std::string payload) {
    published_at_ = steady_time();
    reported_ = consumed_;
    mqtt_.publish({topic_, std::move(payload)});
  }

  void end(const std::string& cause) {
    if (!fault_) fault_ = {answered_ ? Fault::Step::use : Fault::Step::reach, cause};
    schedule();
  }

  // What came before a close can still be read.
  void advance() override {
    const auto self = shared_from_this();
    consume();
    while (!fault_ && answered_ && has_unsent() &&
           sent_ - acknowledged_ + packet_size() <= std::min(window_, packets_in_a_window * packet_size()))
      send_packet(writing_.value());
    if (!fault_ && consumed_ - reported_ >= first_packet_bytes) signal();
    conclude_finished();
  }

  void consume() {
    while (reading_ && !reading_->room().empty() && !inbox_.empty()) {
      const std::span room = reading_->room();
      const std::size_t count =
          inbox_.front().copy(reinterpret_cast<char*>(room.data()), room.size(), taken_);
      reading_->moved += count;
      consumed_ += count;
      if (taken_ += count; taken_ < inbox_.front().size()) continue;
      inbox_.pop_front();
      taken_ = 0;
    }
  }

  void send_packet(Writing& writing) {
    std::string payload = packet(PacketHeader::Kind::data);
    for (std::size_t room = packet_size(); room > 0 && !writing.next().empty();) {
      const std::span piece = writing.next().first(std::min(room, writing.next().size()));
      payload.append(reinterpret_cast<const char*>(piece.data()), piece.size());
      room -= piece.size();
      writing.moved += piece.size();
      sent_ += piece.size();
    }
    publish(std::move(payload));
  }

  Mqtt& mqtt_;
  std::uint64_t id_;
  std::string topic_;
  Peer peer_;
  bool answered_;
  std::uint64_t packets_heard_ = 0;
  Silence silence_;
  Duration published_at_{};

  Silence send_stall_;  // How long no acknowledgement has come, while there was more to send.
  std::uint64_t window_ = window;
  std::uint64_t sent_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t acknowledged_at_tick_ = 0;
  std::size_t packet_size_ = first_packet_bytes;

  std::deque<std::string> inbox_;
  std::size_t taken_ = 0;  // The bytes of `inbox_.front()` that have been read.
  std::uint64_t received_ = 0;
  std::uint64_t consumed_ = 0;
  std::uint64_t reported_ = 0;
};

// Shares one connection to the broker among the tunnels.
class Tunnels::Multiplexer {
 public:
  Multiplexer(Loop& loop, Options options)
      : loop_(loop),
        options_(std::move(options)),
        timer_(loop),
        mqtt_(loop,
              {.network = options_.network,
               .name = options_.name + "-tensors",
               .subscriptions = {options_.subscription},
               .patience = options_.patience},
              {.up = [] {},
               .down = [this] { fail_all("the connection to the broker closed", true); },
               .message = [this](const Mqtt::Message& message) { hear(message); },
               .failed = [](const Fault& /*the first connection tells of it*/) {}}) {
    timer_.every(tick_period, [this] {
      std::erase_if(tunnels_, [](const auto& entry) { return entry.second->failed(); });
      for (const auto& [key, tunnel] : tunnels_) tunnel->tick(options_.patience);
    });
  }

  Multiplexer(Multiplexer&&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only memory can run out.
  ~Multiplexer() { fail_all("it was closed", false); }

  std::shared_ptr<Stream> dial(const std::string& topic) {
    const std::uint64_t id = std::uniform_int_distribution<std::uint64_t>()(random_);
    return tunnels_[{options_.subscription, id}] =
               std::make_shared<Tunnel>(loop_, mqtt_, id, Caller{"the broker", {}, topic}, false);
  }

 private:
  void hear(const Mqtt::Message& message) {
    message.require_live();
    const PacketHeader header = header_in(message.payload);
    if (const auto known = tunnels_.find({message.topic, header.tunnel}); known != tunnels_.end()) {
      const std::shared_ptr tunnel = known->second;
      return tunnel->hear(header, std::string_view(message.payload).substr(sizeof header));
    }
    if (!options_.accepted || header.kind == PacketHeader::Kind::close) return;
    const Caller caller = options_.caller_on(message.topic);
    if (header.kind == PacketHeader::Kind::data)
      return mqtt_.publish(
          {caller.reply_topic, packet_of({.kind = PacketHeader::Kind::close, .tunnel = header.tunnel})});
    options_.accepted(tunnels_[{message.topic, header.tunnel}] =
                          std::make_shared<Tunnel>(loop_, mqtt_, header.tunnel, caller, true));
  }

  void fail_all(const std::string& cause, bool spare_calls) {
    for (const auto& [key, tunnel] : tunnels_) {
      if (tunnel->answered() || !spare_calls) tunnel->give_up(cause);
    }
  }

  Loop& loop_;
  Options options_;
  std::random_device random_;
  Timer timer_;
  Mqtt mqtt_;
  // By the topic on which the tunnel receives, and its id.
  std::map<std::pair<std::string, std::uint64_t>, std::shared_ptr<Tunnel>> tunnels_;
};

Tunnels::Tunnels(Loop& loop, Options options)
    : multiplexer_(std::make_unique<Multiplexer>(loop, std::move(options))) {}

Tunnels::~Tunnels() = default;

std::shared_ptr<Stream> Tunnels::dial(const std::string& topic) { return multiplexer_->dial(topic); }

}  // namespace fedring::channels
