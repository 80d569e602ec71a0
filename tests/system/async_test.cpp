// The asynchronous mode.
#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"

namespace fedring::test {
namespace {

using Names = std::vector<std::string>;

json buffered_job(const std::string& changes = "{}") {
  return patched(
      synthetic_job(R"({"rounds": 6, "model": null, "roles": {"aggregator": {"mode": "async", "target": 1},
                                   "trainer": {"realms": {"us": 1}, "command": ["scripted"]}}})"),
      changes);
}

}  // namespace

TEST_CASE("a slow ring's commit counts later and for less though its committer has died") {
  Deployment deployment(buffered_job(GENERATE("{}", R"({"roles": {"aggregator": {"shards": 2}}})")));
  for (const char* id : {"eu/0", "eu/1"}) deployment.hold(id, 1, 2);
  deployment.hold("us/0", 4, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("eu/1"), "held at 1.2");
  deployment.await_output(*workers.at("us/0"), "held at 4.1");
  deployment.start_trainer("eu/2", "scripted-trainer");
  deployment.await_event("join", {{"trainer", "eu/2"}});
  workers.at("eu/0")->signal(SIGKILL);
  deployment.release("eu/1", 1, 2);
  deployment.await_success();

  const std::vector<json> rounds = deployment.events("round");
  CHECK(trainers_in(rounds.at(3)) == Names{"eu/1"});
  CHECK(rounds.at(3)["commits"][0]["staleness"] == 3);
  CHECK(trainers_in(rounds.at(4)) == Names{"eu/1", "eu/2"});
  require_uniform(deployment.model(), 3 * 1 + 2 / std::sqrt(1 + 3) + 2 * 2.6);
}

TEST_CASE("a ring that falls too far behind is named and starts afresh") {
  Deployment deployment(buffered_job(R"({"roles": {"aggregator": {"max_staleness": 2}}})"));
  deployment.hold("eu/1", 1, 1);
  deployment.hold("us/0", 4, 1);
  deployment.start_all("scripted-trainer");
  deployment.await_success();
  CHECK(deployment.await_event("rejected", {{"trainer", "eu/0"}})["round"] == 4);
  const std::vector<json> rounds = deployment.events("round");
  CHECK(trainers_in(rounds.at(3)) == Names{"eu/0", "eu/1"});
  CHECK(rounds.at(3)["commits"][0]["staleness"] == 0);
  require_uniform(deployment.model(), synthetic_value(rounds));
}

TEST_CASE("a free-running asynchronous job adds up to its log across a restart") {
  Deployment deployment(
      synthetic_job(R"({"rounds": 20, "channels": {"ring": null}, "model": {"elements": 200000},
      "roles": {"aggregator": {"mode": "async", "target": 2}, "trainer": {"realms": {"eu": 3}}}})"));
  REQUIRE(deployment.run() == 0);
  deployment.set_job(patched(json::parse(read_file(deployment.folder() / "job.json")), R"({"rounds": 40})"));
  REQUIRE(deployment.run() == 0);
  const std::vector<json> rounds = deployment.events("round");
  REQUIRE(rounds.size() == 40);
  for (const json& round : rounds) CHECK(round["commits"].size() == 2);
  require_uniform(deployment.model(), synthetic_value(rounds));
}

}  // namespace fedring::test
