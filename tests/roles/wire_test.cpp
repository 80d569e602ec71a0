#include "roles/wire.hpp"

#include <cmath>

#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles {
namespace {

using test::json;

View sample_view() {
  return {{UINT64_MAX}, {2}, {3}, {{{"eu/de", 4}, {5}, "[::1]:7"}}, {0}, {}, {}, {"h:1"}};
}

}  // namespace

TEST_CASE("a message keeps its 64-bit numbers and passes over keys of a later version") {
  const json message = test::patched(json::parse(encode(Notice(sample_view()))), R"({"later": [1]})");
  const auto view = std::get<View>(decode<Notice>(message.dump()));
  CHECK(view.aggregator.value == UINT64_MAX);
  CHECK(view.members.at(0).id == TrainerId{"eu/de", 4});
  CHECK(view.members.at(0).address == "[::1]:7");
}

TEST_CASE("a message that a machine could trip over is garbled") {
  const std::string changes = GENERATE(R"({"type": "poem"})", R"({"number": null})", R"({"number": -1})",
                                       R"({"round": 1.5})", R"({"committer": 1})", R"({"shards": []})",
                                       R"({"members": [{"id": "eu", "incarnation": 1, "address": "h:1"}]})",
                                       R"({"members": [{"id": "eu/0", "incarnation": 1, "address": "h"}]})",
                                       R"({"later": [[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]})");
  const json message = test::patched(json::parse(encode(Notice(sample_view()))), changes);
  CHECK_THROWS_AS(decode<Notice>(message.dump()), Garbled);
}

TEST_CASE("what a site says is bounded before it can reach an event or a view") {
  Presence presence{{"eu", 0}, {1}, Presence::State::left};
  presence.cause = std::string(100'000, 'x');
  CHECK(decode<Presence>(encode(presence)).cause == std::string(1024, 'x'));
  presence.equipment = Equipment{.host = presence.cause};
  CHECK_THROWS_AS(decode<Presence>(encode(presence)), Garbled);

  Commit commit{.serial = {1}};
  Metrics& metrics = commit.summary.evaluation.metrics;
  while (metrics.size() < most_metrics) metrics[std::to_string(metrics.size())] = 1;
  CHECK_NOTHROW(decode<Upstream>(encode(Upstream(commit))));
  const Metrics both = combine(std::array{Measurement{1, metrics}, Measurement{2, {{"loss", 3}}}}).metrics;
  CHECK(both.size() == most_metrics);
  CHECK(both.at("loss") == 3);
  metrics["one more"] = 1;
  CHECK_THROWS_AS(decode<Upstream>(encode(Upstream(commit))), Garbled);
}

TEST_CASE("a position is packed member by member") {
  const Position position{.offer = Offer{.basis = {{300}}, .released = true}, .stage = Stage::trained};
  const std::string offer("\1\xAC\2\0\0\0\1\0\0\0", 10);
  CHECK(encode(position) == offer + std::string(9, '\0') + '\3' + std::string(18, '\0'));
}

TEST_CASE("a position comes through whole, and is garbled if it is cut short anywhere") {
  const job::Partitions partitions = job::Partitions().set(5);
  const Position sent{.time_left = Duration(7),
                      .basis = {{2}, UINT64_MAX},
                      .stage = Stage::stepping,
                      .report = Report{{9, {{"loss", -0.1}, {"", 1e300}}}},
                      .gradient = Gradient{.filled = {0, 128}},
                      .stepped = {{{"eu/de", 4}, 9}},
                      .stock = Stock{.needs = {{{}, partitions}}}};
  const std::string bytes = encode(sent);
  const auto position = decode<Position>(bytes + "of a later version");
  CHECK(position.time_left == sent.time_left);
  CHECK(position.basis == sent.basis);
  CHECK(position.report.value().training.metrics == sent.report.value().training.metrics);
  CHECK(position.gradient.value().filled == Buckets{0, 128});
  CHECK(position.stepped.at(0).trainer == TrainerId{"eu/de", 4});
  CHECK(position.stock.value().needs.at(0).partitions == partitions);
  for (std::size_t size = 0; size < bytes.size(); ++size)
    CHECK_THROWS_AS(decode<Position>(bytes.substr(0, size)), Garbled);
}

TEST_CASE("a position that a member could trip over is garbled") {
  const std::string bytes =
      GENERATE(encode(Position{.time_left = Duration(-1)}), encode(Position{.stage = Stage::stepping}),
               encode(Position{.report = Report{{1, {{"loss", NAN}}}}}),
               encode(Position{.result = Summary{.late = {{"no realm", 0}}}}),
               encode(Position{}).replace(0, 1, "\2"), encode(Position{}).replace(10, 1, "\5"),
               encode(Position{}).replace(2, 1, std::string(9, '\xFF') + '\2'));
  CHECK_THROWS_AS(decode<Position>(bytes), Garbled);
}

TEST_CASE("brackets and bad bytes in a cause are only text") {
  const std::string cause = "\\\"" + std::string(100, '[');
  CHECK(std::get<Refusal>(decode<Notice>(encode(Notice(Refusal{{1}, true, cause + "\xFF"})))).cause ==
        cause + "\uFFFD");
}

}  // namespace fedring::roles
