// Rounds of weights on an aggregator of several processes.
#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"

namespace fedring::test {
namespace {

json sharded_job(int shards, const std::string& changes = "{}") {
  json job = synthetic_job(R"({"model": {"tensors": 2, "elements": 300001}})");
  job["roles"]["aggregator"]["shards"] = shards;
  return patched(job, changes);
}

}  // namespace

TEST_CASE("shards give the same file and hashes as one aggregator and count the same traffic") {
  Deployment one(sharded_job(1));
  Deployment three(sharded_job(3));
  REQUIRE(one.run() == 0);
  REQUIRE(three.run() == 0);
  require_uniform(three.model(), synthetic_value(three.events("round")));
  CHECK((read_file(one.model()) == read_file(three.model())));
  const json last = three.events("round").back();
  CHECK(last["model_hash"] == one.events("round").back()["model_hash"]);
  for (const char* way : {"bytes_up", "bytes_down"})
    CHECK(last[way].get<double>() == Approx(2 * 4 * 600'002).epsilon(0.01));
}

TEST_CASE("a lost shard is named and costs no round of weights and no training") {
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  Deployment deployment(sharded_job(2, R"({"failure_timeout_s": 2, "model": null,
                                           "roles": {"trainer": {"command": ["scripted"]}}})"));
  deployment.hold("us/1", 2, 2);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("us/1"), "held at 2.2");
  workers.at("aggregator#1")->signal(signal);
  CHECK(deployment.await_event("restart")["shard"] == "aggregator#1");
  deployment.release("us/1", 2, 2);
  signal == SIGKILL ? void(deployment.start_aggregator({"--shard", "1"}))
                    : workers.at("aggregator#1")->signal(SIGCONT);
  deployment.await_success();

  const std::vector<json> rounds = deployment.events("round");
  REQUIRE(rounds.size() == 3);
  for (const json& round : rounds) CHECK(trainers_in(round).size() == 4);
  require_uniform(deployment.model(), synthetic_value(rounds));
  const std::string output = workers.at("eu/0")->output();
  CHECK(output.find("training in round 2") == output.rfind("training in round 2"));
}

TEST_CASE("a job whose shard never comes says so and fails") {
  Deployment deployment(
      sharded_job(2, R"({"abandon_timeout_s": 1, "roles": {"aggregator": {"join_wait_s": 0}}})"));
  deployment.start_broker();
  Child& coordinator = deployment.start_aggregator();
  CHECK(deployment.await_exit(coordinator) == 1);
  CHECK_THAT(coordinator.output(), ContainsSubstring("waiting for aggregator#1"));
}

TEST_CASE("run fails if a shard leaves before the job is done") {
  Deployment deployment(sharded_job(2, R"({"rounds": 1000000})"));
  deployment.start_broker();
  Child& run = deployment.start({program("fedring"), "run", "job.json", "--out", "out"});
  deployment.await_event("round");
  REQUIRE(::kill(child_of(run, "--shard 1"), SIGTERM) == 0);
  CHECK(deployment.await_exit(run) == 1);
  CHECK_THAT(run.output(), ContainsSubstring("the job is not done. aggregator#1"));
}

TEST_CASE("a shard with another folder or job or number is refused and the job goes on") {
  Deployment deployment(sharded_job(2));
  deployment.folder().write("other.json", sharded_job(2, R"({"seed": 5})").dump());
  deployment.folder().write("three.json", sharded_job(3).dump());
  deployment.start_broker();
  Child& coordinator = deployment.start_aggregator();
  const auto refusal_of = [&](const char* job, const char* out, const char* shard) {
    Child& stray = deployment.start({program("fedring-aggregator"), job, "--out", out, "--shard", shard});
    CHECK(deployment.await_exit(stray) == 2);
    return stray.output();
  };
  CHECK_THAT(refusal_of("job.json", "elsewhere", "1"), ContainsSubstring("shared file system"));
  CHECK_THAT(refusal_of("other.json", "out", "1"), ContainsSubstring("seed is 5 here and 0 there"));
  CHECK_THAT(refusal_of("three.json", "out", "2"), ContainsSubstring("shard 2 of 3"));
  CHECK_THAT(refusal_of("job.json", "out", "2"), ContainsSubstring("has shards 0 to 1"));

  Child& shard = deployment.start_aggregator({"--shard", "1"});
  for (const char* id : {"eu/0", "eu/1", "us/0", "us/1"}) deployment.start_trainer(id);
  CHECK(deployment.await_exit(coordinator) == 0);
  CHECK(deployment.await_exit(shard) == 0);
}

}  // namespace fedring::test
