// Middle aggregators, and what happens when they or their trainers die.
#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"

namespace fedring::test {
namespace {

using Names = std::vector<std::string>;

json tiered_job(const std::string& changes = "{}") {
  return patched(synthetic_job(R"({"rounds": 4, "model": null, "failure_timeout_s": 2,
      "roles": {"trainer": {"realms": {"eu": null, "eu/de": 2, "eu/fr": 1, "us": 1}, "command": ["scripted"]},
                "region": {"kind": "aggregator", "realms": {"eu": 1}, "quorum": 1}},
      "channels": {"local": {"pair": ["trainer", "region"]}, "global": {"pair": ["region", "aggregator"]}}})"),
                 changes);
}

void await_joins(Deployment& deployment, const std::string& id, int count) {
  deployment.await(id + " to join", [&] {
    return std::ranges::count_if(deployment.events("join"),
                                 [&](const json& join) { return join["trainer"] == id; }) == count;
  });
}

}  // namespace

TEST_CASE("a middle aggregator dies and comes back while the others go on") {
  Deployment deployment(tiered_job());
  deployment.hold("eu/de/1", 2, 1);
  deployment.hold("us/0", 3, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("eu/de/1"), "held at 2.1");
  workers.at("eu/aggregator")->signal(SIGKILL);
  deployment.await_output(*workers.at("us/0"), "held at 3.1");
  deployment.start_aggregator({"--role", "region"});
  await_joins(deployment, "eu/aggregator", 2);
  deployment.release("us/0", 3, 1);
  deployment.await_success();

  const std::vector<json> rounds = deployment.events("round");
  CHECK(trainers_in(rounds.at(1)) == Names{"us/0"});
  CHECK(trainers_in(rounds.at(3)) == Names{"eu/de/0", "eu/de/1", "eu/fr/0", "us/0"});
  require_uniform(deployment.model(), synthetic_value(rounds));
}

TEST_CASE("the only middle aggregator and the root restart and no trainer trains twice") {
  Deployment deployment(
      tiered_job(R"({"roles": {"trainer": {"realms": {"us": null}}}, "channels": {"uplink": null}})"));
  const std::string victim = GENERATE("aggregator", "eu/aggregator");
  deployment.hold("eu/fr/0", 2, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("eu/fr/0"), "held at 2.1");
  workers.at(victim)->signal(SIGKILL);
  deployment.await_exit(*workers.at(victim));
  deployment.release("eu/fr/0", 2, 1);
  deployment.start_aggregator(victim == "aggregator" ? Names{} : Names{"--realm", "eu"});
  deployment.await_success();
  require_uniform(deployment.model(), 4 * 1.5);
  const std::string output = workers.at("eu/de/0")->output();
  CHECK(output.find("training in round 2") == output.rfind("training in round 2"));
}

TEST_CASE("a middle aggregator admits and drops trainers and the root logs it") {
  Deployment deployment(tiered_job());
  deployment.hold("eu/de/0", 2, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("eu/de/0"), "held at 2.1");
  deployment.start_trainer("eu/fr/1", "scripted-trainer");
  deployment.await_event("join", {{"trainer", "eu/fr/1"}});
  workers.at("eu/de/0")->signal(SIGKILL);
  deployment.await_success();

  const std::vector<json> rounds = deployment.events("round");
  CHECK(deployment.events("leave").at(0)["trainer"] == "eu/de/0");
  CHECK(trainers_in(rounds.at(1)) == Names{"eu/de/1", "eu/fr/0", "us/0"});
  CHECK(trainers_in(rounds.at(2)) == Names{"eu/de/1", "eu/fr/0", "eu/fr/1", "us/0"});
  require_uniform(deployment.model(), synthetic_value(rounds));
}

TEST_CASE("a middle aggregator without trainers holds nobody up and ends with the job") {
  Deployment deployment(tiered_job());
  for (const char* id : {"eu/de/0", "eu/de/1", "eu/fr/0"}) deployment.hold(id, 2, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.hold("us/0", 4, 1);
  for (const char* id : {"eu/de/0", "eu/de/1", "eu/fr/0"}) {
    deployment.await_output(*workers.at(id), "held at 2.1");
    workers.at(id)->signal(SIGKILL);
  }
  deployment.await_output(*workers.at("us/0"), "held at 4.1");
  Child& late = deployment.start_trainer("eu/fr/0", "scripted-trainer");
  await_joins(deployment, "eu/aggregator", 2);
  deployment.release("us/0", 4, 1);
  deployment.await_success();
  CHECK_THAT(deployment.await_event("leave", {{"trainer", "eu/aggregator"}})["cause"],
             ContainsSubstring("too few"));
  CHECK_THAT(late.output(), ContainsSubstring("final weight 4.400"));
}

TEST_CASE("a restarted middle aggregator refuses a trainer with other tensors and admits the rest") {
  Deployment deployment(tiered_job());
  deployment.hold("us/0", 2, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("us/0"), "held at 2.1");
  for (const char* id : {"eu/aggregator", "eu/de/0"}) workers.at(id)->signal(SIGKILL);
  deployment.folder().write("wide/eu/de/0", "");
  Child& mismatched = deployment.start_trainer("eu/de/0", "scripted-trainer");
  deployment.start_aggregator({"--realm", "eu"});
  CHECK(deployment.await_exit(mismatched) == 2);
  await_joins(deployment, "eu/aggregator", 2);
  deployment.release("us/0", 2, 1);
  deployment.await_event("done");
  CHECK(trainers_in(deployment.events("round").back()) == Names{"eu/de/1", "eu/fr/0", "us/0"});
}

TEST_CASE("a trainer that never starts does not keep its region out of round 1") {
  Deployment deployment(tiered_job(R"({"roles": {"aggregator": {"join_wait_s": 3}}})"));
  deployment.start_broker();
  for (const char* id : {"eu/de/0", "eu/fr/0", "us/0"}) deployment.start_trainer(id, "scripted-trainer");
  deployment.start_aggregator({"--realm", "eu"});
  deployment.start_aggregator();
  Child& watcher =
      deployment.start({"mosquitto_sub", "-h", "127.0.0.1", "-p",
                        std::to_string(deployment.broker_address().port), "-t", "fedring/trial/dashboard"});
  deployment.await_output(watcher, R"("waiting_for":["eu/de/1"])");
  CHECK(trainers_in(deployment.await_event("round")) == Names{"eu/de/0", "eu/fr/0", "us/0"});
}

TEST_CASE("a job fails if the trainers cannot reach its only middle aggregator") {
  Deployment deployment(
      tiered_job(R"({"failure_timeout_s": 0.4, "abandon_timeout_s": 6, "channels": {"uplink": null},
      "model": {"init": "start.safetensors"}, "roles": {"aggregator": {"join_wait_s": 0}, "trainer": {"realms": {"eu/de": 0, "us": null}}}})"));
  deployment.folder().write("start.safetensors",
                            safetensors_of(Weights{{"w", {{1000}, std::vector<double>(1000)}}}));
  deployment.start_broker();
  deployment.start_trainer("eu/fr/0", "scripted-trainer");
  deployment.start_aggregator({"--realm", "eu", "--advertise", orchestrator::free_loopback_address().text()});
  CHECK(deployment.await_exit(deployment.start_aggregator()) == 1);
  CHECK_THAT(deployment.await_event("failed")["cause"], ContainsSubstring("without a quorum"));
}

TEST_CASE("run goes on without a middle aggregator that it does not need") {
  json job = tiered_job();
  job["roles"]["trainer"]["command"] = {program("scripted-trainer")};
  Deployment deployment(job);
  deployment.hold("us/0", 2, 1);
  Child& run = deployment.start({program("fedring"), "run", "job.json", "--out", "out"});
  deployment.await_event("round");
  for (int incarnation = 1; incarnation <= 4; ++incarnation) {
    await_joins(deployment, "eu/aggregator", incarnation);
    REQUIRE(::kill(child_of(run, "--role region"), SIGKILL) == 0);
  }
  deployment.await_output(run, "going on without it");
  deployment.release("us/0", 2, 1);
  CHECK(deployment.await_exit(run) == 0);
}

TEST_CASE("an aggregator that the job does not have is refused with the choices") {
  Deployment deployment(tiered_job());
  const auto [flags, cause] = GENERATE(
      Catch::Generators::table<Names, std::string>({{{"--realm", "us"}, "no such aggregator has that realm"},
                                                    {{"--role", "regoin"}, R"(did you mean "region"?)"},
                                                    {{"--realm", "eu", "--shard", "1"}, "only shard 0"}}));
  CHECK(deployment.await_exit(deployment.start_aggregator(flags)) == 2);
  CHECK_THAT(deployment.last().output(), ContainsSubstring(cause));
}

}  // namespace fedring::test
