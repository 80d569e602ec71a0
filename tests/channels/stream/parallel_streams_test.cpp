#include "channels/stream/parallel_streams.hpp"

#include <random>

#include "channels/framing/port.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/relay.hpp"

namespace fedring::channels {
namespace {

using tensor::Buffer;

constexpr Fence echo_fence{7, 9};
constexpr Duration far = std::chrono::milliseconds(20);

/// A port on loopback that sends each message back, and callers for which the test chooses the round trip.
struct Echo {
  explicit Echo(Duration wait = std::chrono::seconds(30)) : patience(wait) {}

  void send_back(Link& link, std::string_view text) {
    link.send_message(text);
    link.receive_message([this, &link](const Frame&, const Buffer& next) { send_back(link, next.text()); });
  }

  Link call(Duration round_trip, const job::Address& third_substream = {}) {
    const auto substream = [=, this](const Reached& reached) {
      const job::Address to =
          substreams.size() == 2 && third_substream.port != 0 ? third_substream : port.address();
      return substreams.emplace_back(dial(loop, to, patience, {}, [=](Duration) {
        if (reached) reached(round_trip);
      }));
    };
    return {dial_parallel(loop, substream, {echo_fence.job}, patience, [this] { dialling = true; }),
            echo_fence};
  }

  /// Returns nothing if the link fails.
  std::optional<std::string> answer_on(Link& link) {
    std::optional<std::string> answer;
    link.on_failure([this](const std::string&, bool) { loop.stop(); });
    link.receive_message([&](const Frame&, const Buffer& text) {
      answer = text.text();
      loop.stop();
    });
    loop.run();
    return answer;
  }

  std::optional<std::string> ask(Link& link, const std::string& text) {
    link.send_message(text);
    return answer_on(link);
  }

  Duration patience;
  Loop loop;
  std::list<Link> accepted;
  Port port{loop,
            {echo_fence.job, {{"127.0.0.1"}}, std::chrono::seconds(30)},
            [this](Link link, const Frame&, std::string_view text) {
              send_back(accepted.emplace_back(std::move(link)), text);
            }};
  Substreams substreams;
  bool dialling = false;
};

}  // namespace

TEST_CASE(
    "messages of any length come through whole, on eight connections if the port is far and there is time") {
  const auto [round_trip, connections] = GENERATE(Catch::Generators::table<Duration, std::size_t>(
      {{Duration{}, 1}, {far, 8}, {std::chrono::seconds(1), 1}}));
  Echo echo;
  Link link = echo.call(round_trip);
  std::minstd_rand random(connections);
  for (int i = 0; i < 40; ++i) {
    std::string text(1 + random() % (std::size_t{1} << (i % 21)), '\0');
    for (char& each : text) each = static_cast<char>(random());
    REQUIRE((echo.ask(link, text) == text));
  }
  CHECK(echo.substreams.size() == connections);
  CHECK(echo.dialling == (connections > 1));
  CHECK(echo.accepted.size() == 1);
}

TEST_CASE("idle parallel streams fail with any of their substreams") {
  Echo echo(std::chrono::seconds(2));
  Link link = echo.call(far);
  REQUIRE(echo.ask(link, "hello") == "hello");
  echo.substreams.at(GENERATE(0, 2))->close();
  CHECK_FALSE(echo.answer_on(link));
}

TEST_CASE("idle parallel streams live on their heartbeats, and fail when one substream falls silent") {
  constexpr Duration timeout = std::chrono::milliseconds(400);
  Echo echo;
  test::Relay relay(echo.port.address());
  Link link = echo.call(far, relay.address());
  REQUIRE(echo.ask(link, "hello") == "hello");
  for (Link* end : {&link, &echo.accepted.front()}) {
    end->send_heartbeats(echo.loop, timeout);
    end->expect_heartbeats(echo.loop, timeout);
  }
  Timer later(echo.loop);
  later.after(3 * timeout, [&] { link.send_message("still here"); });
  REQUIRE(echo.answer_on(link) == "still here");
  relay.down().limit = 0;
  CHECK_FALSE(echo.answer_on(link));
}

TEST_CASE("what was sent before parallel streams were closed is still read") {
  Echo echo;
  Link link = echo.call(far);
  REQUIRE(echo.ask(link, "hello") == "hello");
  const std::string last_words(40'000, 'x');
  echo.accepted.front().send_message(last_words, [&] { echo.accepted.clear(); });
  CHECK((echo.answer_on(link) == last_words));
  CHECK_FALSE(echo.answer_on(link));
}

TEST_CASE("the first substream serves alone if another is closed or never answered") {
  const bool closes = GENERATE(true, false);
  Echo echo(std::chrono::seconds(closes ? 30 : 4));
  Substreams held;
  const Listener other(echo.loop, {{"127.0.0.1"}}, echo.patience, [&](const auto& stream) {
    closes ? stream->close() : void(held.emplace_back(stream));
  });
  Link link = echo.call(far, other.address());
  const std::string text(chunk_bytes, 'x');
  CHECK((echo.ask(link, text) == text));
  CHECK(echo.substreams.size() == 8);
}

TEST_CASE("a port closes a first substream whose others are missing, and nested parallel streams") {
  Echo echo;
  const bool is_parallel = GENERATE(false, true);
  Link link = echo.call(is_parallel ? far : Duration{});
  link.send({Frame::Kind::message, 5, is_parallel ? 1U : 0U}, {});
  CHECK_FALSE(echo.answer_on(link));
  CHECK(echo.accepted.empty());
}

}  // namespace fedring::channels
