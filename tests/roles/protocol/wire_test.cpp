#include "roles/protocol/wire.hpp"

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

TEST_CASE("a message that a machine could trip over is a protocol error") {
  const std::string changes =
      GENERATE(as<std::string>(), R"({"type": "poem"})", R"({"number": null})", R"({"number": -1})",
               R"({"round": 1.5})", R"({"committer": 1})", R"({"shards": []})",
               R"({"members": [{"id": "eu", "incarnation": 1, "address": "h:1"}]})",
               R"({"members": [{"id": "eu/0", "incarnation": 1, "address": "h"}]})",
               R"({"later": )" + std::string(100, '[') + std::string(100, ']') + "}");
  const json message = test::patched(json::parse(encode(Notice(sample_view()))), changes);
  CHECK_THROWS_AS(decode<Notice>(message.dump()), ProtocolError);
}

TEST_CASE("what a site says is bounded before it can reach an event or a view") {
  TrainerHeartbeat heartbeat{{"eu", 0}, {1}, TrainerHeartbeat::State::left};
  heartbeat.cause = std::string(100'000, 'x');
  CHECK(decode<TrainerHeartbeat>(encode(heartbeat)).cause == std::string(1024, 'x'));
  heartbeat.capabilities = Capabilities{.host = heartbeat.cause};
  CHECK_THROWS_AS(decode<TrainerHeartbeat>(encode(heartbeat)), ProtocolError);

  Commit commit{.serial = {1}};
  Metrics& metrics = commit.summary.evaluation.metrics;
  while (metrics.size() < most_metrics) metrics[std::to_string(metrics.size())] = 1;
  CHECK_NOTHROW(decode<Upstream>(encode(Upstream(commit))));
  const Metrics both = combine(std::array{Measurement{1, metrics}, Measurement{2, {{"loss", 3}}}}).metrics;
  CHECK(both.size() == most_metrics);
  CHECK(both.at("loss") == 3);
  metrics["one more"] = 1;
  CHECK_THROWS_AS(decode<Upstream>(encode(Upstream(commit))), ProtocolError);
}

TEST_CASE("a member state is packed field by field") {
  const MemberState member{.offer = Offer{.base_version = {{300}}, .released = true},
                           .status = TrainingStatus::trained};
  const std::string offer("\1\xAC\2\0\0\0\0\0\1\0\0\0\0\0\0\0", 16);
  CHECK(encode(member) == offer + std::string(14, '\0') + '\3' + std::string(21, '\0'));
}

TEST_CASE("a member state comes through whole, and is a protocol error if it is cut short anywhere") {
  const job::Partitions partitions = job::Partitions().set(5);
  const MemberState sent{.time_left = Duration(7),
                         .base_version = {{2}, UINT64_MAX},
                         .status = TrainingStatus::stepping,
                         .report = Report{{9, {{"loss", -0.1}, {"", 1e300}}}},
                         .gradient = Gradient{.filled = {0, 128}},
                         .stepped = {{{"eu/de", 4}, 9}},
                         .row_status = RowStatus{.needs = {{{}, partitions}}}};
  const std::string bytes = encode(sent);
  const auto member = decode<MemberState>(bytes + "of a later version");
  CHECK(member.time_left == sent.time_left);
  CHECK(member.base_version == sent.base_version);
  CHECK(member.report.value().training.metrics == sent.report.value().training.metrics);
  CHECK(member.gradient.value().filled == Buckets{0, 128});
  CHECK(member.stepped.at(0).trainer == TrainerId{"eu/de", 4});
  CHECK(member.row_status.value().needs.at(0).partitions == partitions);
  for (std::size_t size = 0; size < bytes.size(); ++size)
    CHECK_THROWS_AS(decode<MemberState>(bytes.substr(0, size)), ProtocolError);
}

TEST_CASE("a member state that a ring could trip over is a protocol error") {
  const std::string bytes = GENERATE(
      encode(MemberState{.time_left = Duration(-1)}), encode(MemberState{.status = TrainingStatus::stepping}),
      encode(MemberState{.report = Report{{1, {{"loss", NAN}}}}}),
      encode(MemberState{.result = Summary{.late = {{"no realm", 0}}}}),
      encode(MemberState{}).replace(0, 1, "\2"), encode(MemberState{}).replace(10, 1, "\5"),
      encode(MemberState{}).replace(2, 1, std::string(9, '\xFF') + '\2'));
  CHECK_THROWS_AS(decode<MemberState>(bytes), ProtocolError);
}

TEST_CASE("brackets and bad bytes in a cause are only text") {
  const std::string cause = "\\\"" + std::string(100, '[');
  CHECK(std::get<Refusal>(decode<Notice>(encode(Notice(Refusal{{1}, true, cause + "\xFF"})))).cause ==
        cause + "\uFFFD");
}

}  // namespace fedring::roles
