// The targets for what comes on a connection, below the messages.
#include <algorithm>
#include <cstring>
#include <list>

#include "channels/collective/ring_transfers.hpp"
#include "channels/framing/port.hpp"
#include "channels/framing/slice_link.hpp"
#include "channels/http/response.hpp"
#include "channels/mqtt/tunnel_packet.hpp"
#include "channels/stream/parallel_streams.hpp"
#include "channels/stream/proxy.hpp"
#include "tensor/hash.hpp"
#include "tests/fuzz/harness.hpp"
#include "tests/support/tape.hpp"

namespace fedring::fuzz {
namespace {

using channels::Frame;
using tensor::Buffer;

bool parse_frame(const std::string& bytes) {
  channels::FrameBytes header{};
  bytes.copy(reinterpret_cast<char*>(header.data()), header.size());
  // No fuzzer finds a checksum by chance, so the checksum is corrected to let the other checks be reached.
  const std::uint64_t checksum = tensor::hash(std::span(header).first(header.size() - sizeof checksum));
  if (bytes.size() <= header.size())
    std::memcpy(&header.at(header.size() - sizeof checksum), &checksum, sizeof checksum);
  return accepts<ProtocolError>([&] {
    const channels::Frame frame = channels::decode(header);
    require_invariant(frame.length <= channels::max_message_bytes &&
                      channels::decode(encode(frame)) == frame);
  });
}

Seeds frame_seeds() {
  const channels::FrameBytes header =
      channels::encode({.kind = channels::Frame::Kind::chunk, .transfer = 1, .length = 100});
  return {{reinterpret_cast<const char*>(header.data()), header.size()}};
}

/// A frame's header in a few bytes, and with no checksum, so that most changes leave a frame that can be
/// read.
struct ShortHeader {
  enum class Use : std::uint8_t { frame, bare_payload, new_connection };

  Use use = Use::frame;
  std::uint8_t kind = 0;
  std::uint8_t section = 0;
  std::uint8_t encoding = 0;
  std::uint8_t transfer = 0;
  std::uint8_t length = 0;
  std::uint16_t offset = 0;
};

struct Piece {
  ShortHeader::Use use;
  Frame frame;
  std::string_view payload;
};

std::vector<Piece> pieces_in(std::string_view bytes) {
  std::vector<Piece> pieces;
  while (!bytes.empty()) {
    const auto header = take<ShortHeader>(bytes);
    const std::string_view payload = bytes.substr(0, header.length);
    bytes.remove_prefix(payload.size());
    const Frame frame{.kind = static_cast<Frame::Kind>(header.kind % 4),
                      .transfer = header.transfer,
                      .offset = header.offset,
                      .section = static_cast<Frame::Section>(header.section % 2),
                      .encoding = static_cast<Frame::Encoding>(header.encoding % 6),
                      .fence = {.view = 1},
                      .length = static_cast<std::uint32_t>(payload.size()),
                      .checksum = tensor::hash(std::as_bytes(std::span(payload)))};
    pieces.push_back({header.use, frame, payload});
  }
  return pieces;
}

std::list<std::string> connections_in(const std::vector<Piece>& pieces) {
  std::list<std::string> connections(1);
  for (const auto& [use, frame, payload] : pieces) {
    if (use == ShortHeader::Use::new_connection) connections.emplace_back();
    if (use != ShortHeader::Use::bare_payload) connections.back() += bytes_of(encode(frame));
    connections.back() += payload;
  }
  return connections;
}

/// A port whose callers become slice links. The greeting's length says which end of the link the port has.
class Listening {
 public:
  explicit Listening(std::list<std::string> connections) : connections_(std::move(connections)) {
    for (std::string& bytes : connections_) {
      port_.accept(tapes_.emplace_back(std::make_shared<test::Tape>(loop_, bytes)));
      run_until_idle();
    }
  }

  [[nodiscard]] bool has_received() const { return has_received_; }

 private:
  void run_until_idle() {
    for (std::uint64_t before = UINT64_MAX; std::exchange(before, bytes_read()) != bytes_read();) {
      run_for(/*turns=*/8);
      loop_.run();
    }
  }
  void run_for(int turns) {
    turns == 0 ? loop_.stop() : loop_.post([=, this] { run_for(turns - 1); });
  }

  [[nodiscard]] std::uint64_t bytes_read() const {
    std::uint64_t bytes = 0;
    for (const auto& tape : tapes_) bytes += tape->progress();
    return bytes;
  }

  void greet(channels::Link link, std::string_view greeting) {
    using channels::SliceLink;
    const auto place = [this](SliceLink::Tag tag, const update::Slice& slice, bool) {
      const SliceLink::Destination destination{Buffer::unpooled(slice.bytes),
                                               [this](const channels::Callback& next) {
                                                 has_received_ = true;
                                                 next();
                                               }};
      return tag % 2 == 0 ? std::optional(destination) : std::nullopt;
    };
    links_.emplace_back(std::move(link), slicing_,
                        SliceLink::Handlers{[this](auto, const auto&) { has_received_ = true; }, place,
                                            [](const auto&, bool) {}},
                        greeting.size() % 2 == 0 ? SliceLink::End::shard : SliceLink::End::committer);
  }

  std::list<std::string> connections_;
  const update::Slicing slicing_{update::ModelLayout({{"w", Dtype::f32, {100}}, {"n", Dtype::u8, {9}}}),
                                 {.most_bytes = 128, .codec = update::Codec::int8}};
  channels::Loop loop_;
  std::vector<std::shared_ptr<test::Tape>> tapes_;
  std::list<channels::SliceLink> links_;
  bool has_received_ = false;
  channels::Port port_{loop_,
                       {.listen = {"127.0.0.1"}, .patience = std::chrono::minutes(1)},
                       [this](channels::Link link, const Frame&, std::string_view greeting) {
                         greet(std::move(link), greeting);
                       }};
};

void carry_out(channels::Transfer& transfer, std::span<const Piece> pieces) {
  while (transfer.originate()) continue;
  if (pieces.size() < transfer.arrivals()) throw ProtocolError("the connection has ended");
  for (const auto& [use, frame, payload] : pieces.first(transfer.arrivals())) {
    const Buffer place = transfer.place(frame);
    if (place.size() != payload.size()) throw ProtocolError("a link refuses such a frame");
    payload.copy(reinterpret_cast<char*>(place.bytes().data()), payload.size());
    transfer.absorb({frame.kind, frame.offset, place});
  }
  transfer.outcome();
}

bool parse_as_ring(const std::vector<Piece>& pieces) {
  const channels::RingRank own{1, 3};
  const Buffer numbers = Buffer::copy_of(std::string(200, '\0'));
  const Buffer out = Buffer::unpooled(numbers.size());
  const std::vector parcels(own.size, numbers.slice(0, 8));
  const std::vector size_lists(own.size, channels::Shuffle::size_list(parcels));
  return any_accepts<ProtocolError>(
      [&] { carry_out(*make_exchange(own, "own"), pieces); },
      [&] { carry_out(*make_broadcast(own, out, 0), pieces); },
      [&] { carry_out(*make_allreduce(own, {numbers, out}, tensor::Pool()), pieces); },
      [&] { carry_out(*make_all_to_all(own, {own.rank, parcels, size_lists}), pieces); });
}

bool parse_connection(const std::string& bytes) {
  const std::vector<Piece> pieces = pieces_in(bytes);
  const bool is_for_ring = parse_as_ring(pieces);
  return Listening(connections_in(pieces)).has_received() || is_for_ring;
}

std::string piece_of(ShortHeader header, const std::string& payload = {}) {
  header.length = static_cast<std::uint8_t>(payload.size());
  return bytes_of(header) + payload;
}

Seeds connection_seeds() {
  using enum ShortHeader::Use;
  const std::string greeting = piece_of({}, "hello!");
  std::string parallel;
  for (std::uint16_t index = channels::parallel_stream_count; index-- > 0;)
    parallel += piece_of({.use = new_connection, .transfer = 1, .offset = index});
  // A heartbeat of the substream, and then the mark of its turn.
  parallel += piece_of({bare_payload}, {'\x05', '\0'}) + greeting + piece_of({}, "message");
  return {greeting + piece_of({.kind = 1, .section = 1}, "rows") + piece_of({.kind = 3, .offset = 9}) +
              piece_of({}, "message"),
          greeting + piece_of({.kind = 1}, std::string(100, 'a')) +
              piece_of({.kind = 1, .offset = 100}, std::string(28, 'b')),
          parallel, piece_of({.kind = 1}, std::string(200, 'c'))};
}

bool is_served(const std::string& request) {
  const std::string response = channels::http_response_to(request, "127.0.0.1", [](std::string_view path) {
    return path == "/" ? std::optional(channels::HttpDocument{"text/plain", "page"}) : std::nullopt;
  });
  const bool is_ok = response.starts_with("HTTP/1.1 200 ");
  require_invariant(is_ok || response.starts_with("HTTP/1.1 4"));
  return is_ok;
}

bool parse_short_text(const std::string& bytes) {
  const bool is_address = any_accepts<InputError>(
      [&] {
        require_invariant(job::parse_address(job::parse_address(bytes).text()) == job::parse_address(bytes));
      },
      [&] { std::ignore = job::is_loopback(job::parse_host(bytes).host); },
      [&] { require_invariant(job::parse_binding(bytes).port <= job::parse_binding(bytes).last_port); },
      [&] {
        require_invariant(job::parse_broker_url(job::parse_broker_url(bytes).url()).address ==
                          job::parse_broker_url(bytes).address);
      },
      [&] { job::parse_proxy_url(bytes); });
  const std::optional<job::Principal> principal = job::Principal::parse(bytes);
  require_invariant(!principal || principal->name() == bytes);
  const std::optional<job::TrainerId> trainer = job::TrainerId::parse(bytes);
  require_invariant(!trainer || job::TrainerId::parse(trainer->text()) == trainer);
  const bool is_agreement = !channels::fault_in_response(bytes, {"proxy", 1});
  const bool is_packet = accepts<ProtocolError>([&] { channels::header_in(bytes); });
  return is_served(bytes) || is_address || principal || trainer || is_agreement || is_packet;
}

Seeds short_text_seeds() {
  return {"[::1]:80",
          "eth0:7000-7009",
          "mqtts://me:p%40ss@hub.example:8883",
          "http://me:pass@10.0.0.1:3128/",
          "clinics:site:eu:de",
          "eu/de/2",
          "HTTP/1.1 200 Connection established\r\n\r\n",
          "GET /?round=1 HTTP/1.1\r\nHost: localhost:8080\r\n\r\n",
          channels::packet_of({}) + "data"};
}

}  // namespace

Targets connection_targets() {
  return {{"frame", parse_frame, frame_seeds},
          {"connection", parse_connection, connection_seeds},
          {"short-text", parse_short_text, short_text_seeds}};
}

}  // namespace fedring::fuzz
