// Jobs that take only some committers into each round.
#include <csignal>
#include <set>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"

namespace fedring::test {
namespace {

using Names = std::vector<std::string>;

std::vector<Names> draws_of(const std::string& changes) {
  Deployment deployment(patched(synthetic_job(R"({"rounds": 20, "model": {"elements": 50000},
      "roles": {"aggregator": {"select": {"fraction": 0.4}}, "trainer": {"realms": {"eu": 3}}}, "channels": {"ring": null}})"),
                                changes));
  REQUIRE(deployment.run() == 0);
  const std::vector<json> rounds = deployment.events("round");
  require_uniform(deployment.model(), synthetic_value(rounds));
  std::vector<Names> draws;
  for (const json& round : rounds) {
    REQUIRE(draws.emplace_back(trainers_in(round)).size() == 2);
    REQUIRE(round["bytes_down"].get<double>() == Approx(2 * 400'000).epsilon(0.02));
  }
  return draws;
}

}  // namespace

TEST_CASE("the seed decides who is selected and only they get the model") {
  const std::vector<Names> draws = draws_of("{}");
  std::set<std::string> everyone;
  for (const Names& draw : draws) everyone.insert(draw.begin(), draw.end());
  CHECK(everyone.size() == 5);
  CHECK(draws_of(R"({"roles": {"aggregator": {"shards": 2, "select": {"fraction": null, "count": 2}}}})") ==
        draws);
  CHECK(draws_of(R"({"seed": 1})") != draws);
}

TEST_CASE("a selected realm that dies is replaced in the same round") {
  Deployment deployment(
      synthetic_job(R"({"rounds": 2, "model": null, "roles": {"aggregator": {"select": {"count": 1}},
                                          "trainer": {"realms": {"eu": 1, "us": 1}, "command": ["scripted"]}}})"));
  for (const char* id : {"eu/0", "us/0"}) deployment.hold(id, 1, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  const auto is_held = [&](const char* id) {
    return workers.at(id)->output().find("held at") != std::string::npos;
  };
  deployment.await("the selected one", [&] { return is_held("eu/0") || is_held("us/0"); });
  const auto [selected, spare] = is_held("eu/0") ? std::pair("eu/0", "us/0") : std::pair("us/0", "eu/0");
  deployment.release(spare, 1, 1);
  workers.at(selected)->signal(SIGKILL);
  deployment.await_success();
  for (const json& round : deployment.events("round")) CHECK(trainers_in(round) == Names{spare});
  require_uniform(deployment.model(), 2);
}

}  // namespace fedring::test
