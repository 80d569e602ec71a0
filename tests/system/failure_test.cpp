// Real processes that are killed, frozen, doubled and cut off at chosen phases.
#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/reference.hpp"
#include "tests/support/relay.hpp"

namespace fedring::test {
namespace {

using Names = std::vector<std::string>;

/// Realms of three and of one, with no timeout that could end a wait within the test's own patience.
json scripted_job(const std::string& changes = "{}") {
  return patched(synthetic_job(R"({"failure_timeout_s": 600, "model": null,
                                   "roles": {"trainer": {"realms": {"eu": 3, "us": 1}, "command": ["scripted-trainer"]}}})"),
                 changes);
}

constexpr std::uint64_t sliced_model_bytes = 8 << 20;

/// One round in one realm, with a model of `sliced_model_bytes`.
json job_of_many_slices(int trainers) {
  json job = synthetic_job(R"({"rounds": 1, "failure_timeout_s": 600, "model": {"tensors": 1}})");
  job["model"]["elements"] = sliced_model_bytes / sizeof(float);
  job["roles"]["trainer"]["realms"] = {{"eu", trainers}};
  return job;
}

/// Starts everything, and returns once `id` is held before the second step of round 2.
std::map<std::string, Child*> start_and_hold(Deployment& deployment, const std::string& id) {
  deployment.hold(id, 2, 2);
  auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at(id), "held at 2.2");
  return workers;
}

std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void require_each_round_once(Deployment& deployment, std::size_t count) {
  const std::vector<json> rounds = deployment.events("round");
  REQUIRE(rounds.size() == count);
  for (std::size_t i = 0; i < count; ++i) REQUIRE(rounds[i]["round"] == i + 1);
}

}  // namespace

TEST_CASE("survivors commit in the same round without training again") {
  const std::string victim = GENERATE("eu/0", "eu/1");
  const int signal = GENERATE(SIGKILL, SIGTERM);
  const bool gradients = GENERATE(false, true);
  Deployment deployment(scripted_job(gradients ? R"({"channels": {"ring": {"sync": "gradients"}}})" : "{}"));
  const auto workers = start_and_hold(deployment, victim);
  workers.at(victim)->signal(signal);
  CHECK(deployment.await_exit(*workers.at("aggregator")) == 0);

  require_each_round_once(deployment, 3);
  CHECK(deployment.await_event("leave")["trainer"] == victim);
  CHECK(occurrences(workers.at("eu/2")->output(), "training in round 2") == 1);
  const json second = deployment.events("round")[1];
  CHECK(second["commits"][0]["committer"] == (victim == "eu/0" ? "eu/1" : "eu/0"));
  // The victim's first gradient went into the other members' weights, so its samples count.
  const int lost = victim == "eu/0" ? 100 : 200;
  CHECK(second["samples"] == 700 - (gradients ? lost / 2 : lost));
  if (!gradients) require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("a frozen trainer is dropped and rejoins by itself when it wakes") {
  Deployment deployment(scripted_job(R"({"rounds": 4, "failure_timeout_s": 2})"));
  deployment.hold("us/0", 3, 1);
  const auto workers = start_and_hold(deployment, "eu/0");
  workers.at("eu/0")->signal(SIGSTOP);
  CHECK(trainers_in(deployment.await_event("round", {{"round", 2}})) == Names{"eu/1", "eu/2", "us/0"});
  CHECK(deployment.await_event("leave")["cause"] == "it was silent for 2 s");

  deployment.release("eu/0", 2, 2);
  workers.at("eu/0")->signal(SIGCONT);
  deployment.await_event("join", {{"trainer", "eu/0"}, {"round", 3}});
  deployment.release("us/0", 3, 1);
  deployment.await_success();
  CHECK(trainers_in(deployment.events("round").at(3)).size() == 4);
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("of two trainers with one id the older exits with a clear message") {
  Deployment deployment(scripted_job());
  deployment.hold("us/0", 2, 1);
  const auto workers = start_and_hold(deployment, "eu/1");
  deployment.start_trainer("eu/1", "scripted-trainer");
  CHECK(deployment.await_exit(*workers.at("eu/1")) == 1);
  CHECK_THAT(workers.at("eu/1")->output(), ContainsSubstring("a newer process runs as eu/1"));
  deployment.release("us/0", 2, 1);
  CHECK(trainers_in(deployment.await_event("round", {{"round", 3}})).size() == 4);
}

TEST_CASE("a stuck training loop is dropped and the job goes on") {
  Deployment deployment(scripted_job(R"({"stall_timeout_s": 2})"));
  const auto workers = start_and_hold(deployment, "eu/1");
  CHECK(deployment.await_exit(*workers.at("aggregator")) == 0);
  CHECK(deployment.await_exit(*workers.at("eu/1")) == 1);
  CHECK_THAT(deployment.await_event("leave")["cause"], ContainsSubstring("finished no batch in 2 s"));
  CHECK(trainers_in(deployment.events("round").at(1)) == Names{"eu/0", "eu/2", "us/0"});
}

TEST_CASE("with nobody left the job says whom it waits for and fails") {
  Deployment deployment(scripted_job(R"({"abandon_timeout_s": 2})"));
  for (const auto& [id, worker] : start_and_hold(deployment, "eu/0")) {
    if (id != "aggregator") worker->signal(SIGKILL);
  }
  CHECK_THAT(deployment.await_event("failed")["cause"], ContainsSubstring("waiting for eu/0, eu/1, eu/2"));
}

TEST_CASE("everyone carries on after the broker restarts with no state") {
  Deployment deployment(scripted_job());
  const auto workers = start_and_hold(deployment, "eu/0");
  deployment.kill_broker();
  deployment.await_output(*workers.at("aggregator"), "cannot reach the broker");
  deployment.start_broker();
  deployment.await_output(*workers.at("eu/1"), "reached the broker");
  deployment.await_output(*workers.at("aggregator"), "reached the broker");
  workers.at("eu/1")->signal(SIGKILL);  // Only a working broker can mend the ring.
  deployment.release("eu/0", 2, 2);
  deployment.await_success();
  CHECK(deployment.events("leave").size() == 1);
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("killing the aggregator again and again leaves the bits of an undisturbed run") {
  json job = mlp_job(
      R"({"rounds": 60, "failure_timeout_s": 600, "training": {"optimizer": {"name": "adamw", "lr": 0.01}}})");
  job["channels"]["ring"]["sync"] = GENERATE("weights", "gradients");
  const auto model_after = [&](const std::vector<std::size_t>& kills) {
    Deployment deployment(job);
    unsigned seed = 0;
    for (const std::string id : {"eu/0", "eu/1", "us/0", "us/1"}) {
      ++seed;
      deployment.folder().write("data/" + id + ".csv", csv_of(make_samples(std::size_t{100} * seed, seed)));
    }
    Child* aggregator = deployment.start_all().at("aggregator");
    for (const std::size_t rounds : kills) {
      deployment.await("more rounds", [&] { return deployment.events("round").size() >= rounds; });
      aggregator->signal(SIGKILL);
      if (deployment.await_exit(*aggregator) == 0) break;
      aggregator = &deployment.start_aggregator();
    }
    deployment.await_success();
    require_each_round_once(deployment, 60);
    CHECK((kills.empty() || deployment.events("start").size() > 1));
    return read_file(deployment.model());
  };
  CHECK((model_after({}) == model_after({1, 5, 10, 15, 20, 25})));
}

TEST_CASE("a full disk is a clear failure that leaves the last checkpoint whole") {
  Deployment deployment(scripted_job());
  const auto workers = start_and_hold(deployment, "eu/0");
  fs::create_symlink("/dev/full", deployment.folder() / "out/checkpoint/manifest.draft");
  deployment.release("eu/0", 2, 2);
  for (const auto& [id, worker] : workers) {
    CHECK(deployment.await_exit(*worker) == 1);
    CHECK_THAT(worker->output(), ContainsSubstring("No space left on device"));
  }
  require_each_round_once(deployment, 1);
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));

  fs::remove(deployment.folder() / "out/checkpoint/manifest.draft");
  Child& aggregator = deployment.start_aggregator();
  for (const char* id : {"eu/0", "eu/1", "eu/2", "us/0"}) deployment.start_trainer(id, "scripted-trainer");
  CHECK(deployment.await_exit(aggregator) == 0);
  require_each_round_once(deployment, 3);
}

TEST_CASE("a ring closes early enough that a slow trainer does not cost the other members the deadline") {
  Deployment deployment(scripted_job(R"({"roles": {"aggregator": {"deadline_s": 4}}})"));
  start_and_hold(deployment, "eu/1");
  deployment.await_success();
  CHECK(trainers_in(deployment.events("round").at(1)) == Names{"eu/0", "eu/2", "us/0"});
  CHECK(deployment.await_event("rejected", {{"round", 2}})["trainer"] == "eu/1");
  CHECK(trainers_in(deployment.events("round").at(2)).size() == 4);
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("a realm that misses the deadline or the target joins the next round") {
  Deployment deployment(scripted_job(GENERATE(R"({"roles": {"aggregator": {"deadline_s": 2}}})",
                                              R"({"roles": {"aggregator": {"target": 1}}})")));
  deployment.hold("us/0", 1, 1);
  for (const char* id : {"eu/0", "eu/1", "eu/2"}) deployment.hold(id, 2, 1);
  deployment.start_all("scripted-trainer");
  CHECK(trainers_in(deployment.await_event("round", {{"round", 1}})) == Names{"eu/0", "eu/1", "eu/2"});
  CHECK(deployment.await_event("rejected", {{"round", 1}})["realm"] == "us");
  CHECK(trainers_in(deployment.await_event("round", {{"round", 2}})) == Names{"us/0"});
  for (const char* id : {"eu/0", "eu/1", "eu/2"}) deployment.release(id, 2, 1);
  deployment.await_success();
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

TEST_CASE("a link that keeps dropping is used if chunks get through and given up if not") {
  const bool gets_a_chunk_through = GENERATE(true, false);
  Deployment deployment(synthetic_job(R"({"rounds": 1, "model": {"tensors": 1, "elements": 2000000},
                                          "roles": {"aggregator": {"join_wait_s": 0}, "trainer": {"realms": {"eu": 1, "us": null}}}})"));
  const job::Address listen = orchestrator::free_loopback_address();
  Relay relay(listen);
  relay.up().cut_after = relay.down().cut_after = gets_a_chunk_through ? 2'500'000 : 600'000;
  deployment.start_broker();
  deployment.start_aggregator({"--listen", listen.text(), "--advertise", relay.address().text()});
  deployment.start_trainer("eu/0");
  if (gets_a_chunk_through) {
    deployment.await_success();
    require_uniform(deployment.model(), 1);
  } else {
    CHECK_THAT(deployment.await_event("leave")["cause"], ContainsSubstring("keeps dropping"));
  }
}

TEST_CASE("a transfer whose link drops is resumed and not begun again") {
  Deployment deployment(job_of_many_slices(1));
  const job::Address listen = orchestrator::free_loopback_address();
  Relay relay(listen);
  // The initial weights go up before the commit does. Each cut comes just after the sixth chunk.
  relay.down().limit = sliced_model_bytes * 3 / 4 + 10'000;
  relay.up().limit = sliced_model_bytes + sliced_model_bytes * 3 / 4 + 10'000;
  deployment.start_broker();
  deployment.start_aggregator({"--listen", listen.text(), "--advertise", relay.address().text()});
  deployment.start_trainer("eu/0");
  for (Relay::Direction* direction : {&relay.down(), &relay.up()}) {
    deployment.await("the transfer to be under way", [&] { return direction->held.load(); });
    relay.cut([&] { direction->limit = UINT64_MAX; });
  }
  deployment.await_success();
  require_uniform(deployment.model(), 1);
  CHECK(relay.down().bytes < 2 * sliced_model_bytes + sliced_model_bytes / 2);
  CHECK(relay.up().bytes < 2 * sliced_model_bytes + sliced_model_bytes / 2);
}

TEST_CASE("a committer that dies between two slices of its upload is replaced in the same round") {
  Deployment deployment(job_of_many_slices(2));
  const job::Address listen = orchestrator::free_loopback_address();
  Relay relay(listen);
  // The initial weights get through, and half of the commit.
  relay.up().limit = sliced_model_bytes + sliced_model_bytes / 2;
  deployment.start_broker();
  Child& aggregator =
      deployment.start_aggregator({"--listen", listen.text(), "--advertise", relay.address().text()});
  Child& committer = deployment.start_trainer("eu/0");
  deployment.start_trainer("eu/1");
  deployment.await("the upload to be under way", [&] { return relay.up().held.load(); });
  committer.signal(SIGKILL);
  deployment.await_exit(committer);
  relay.cut([&] { relay.up().limit = UINT64_MAX; });
  CHECK(deployment.await_exit(aggregator) == 0);

  require_each_round_once(deployment, 1);
  const json commits = deployment.events("round")[0]["commits"];
  REQUIRE(commits.size() == 1);
  CHECK(commits[0]["committer"] == "eu/1");
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

}  // namespace fedring::test
