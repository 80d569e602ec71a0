#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"

namespace fedring::test {

TEST_CASE("a job under TLS outlives its committer and its broker, also with its tensors through the broker") {
  const std::string via = GENERATE("tls", "mqtt");
  json job = synthetic_job(R"({"rounds": 12, "model": {"elements": 700000, "step_ms": 50},
                               "channels": {"ring": {"backend": "tcp"}}})");
  if (via == "mqtt") job["channels"]["uplink"]["backend"] = "mqtt";
  Deployment deployment(job);
  Child& run = deployment.start({program("fedring"), "run", "job.json", "--secure", "--out", "out"});
  deployment.await_event("round", {{"round", 1}});
  ::kill(child_of(run, "--realm eu --index 0"), SIGKILL);
  deployment.await_event("round", {{"round", 3}});
  ::kill(child_of(run, "mosquitto"), SIGKILL);
  deployment.await_success();

  const std::vector<json> rounds = deployment.events("round");
  REQUIRE(rounds.size() == 12);
  for (const json& round : rounds) CHECK(round.at("commits").at(0).at("via") == via);
  require_uniform(deployment.model(), synthetic_value(rounds));
}

}  // namespace fedring::test
