#include "roles/wire.hpp"

#include <catch2/catch.hpp>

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

TEST_CASE("brackets and bad bytes in a cause are only text") {
  const std::string cause = "\\\"" + std::string(100, '[');
  CHECK(std::get<Refusal>(decode<Notice>(encode(Notice(Refusal{{1}, true, cause + "\xFF"})))).cause ==
        cause + "\uFFFD");
}

}  // namespace fedring::roles
