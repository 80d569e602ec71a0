// Jobs whose uplink syncs gradients, so that a round is one step.
#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/reference.hpp"

namespace fedring::test::step_rounds {
namespace {

using Names = std::vector<std::string>;

constexpr int rounds = 9;
constexpr std::size_t batch = 8;

const char* const sgd = R"({"name": "sgd", "lr": 0.02, "momentum": 0.9, "weight_decay": 0.01})";
const char* const adamw =
    R"({"name": "adamw", "lr": 0.01, "beta1": 0.8, "beta2": 0.99, "eps": 1e-3, "weight_decay": 0.1})";

/// Each trainer's data wraps around at a different step.
std::map<std::string, Samples> uneven_data() {
  return {{"eu/0", make_samples(11, 1)},
          {"eu/1", make_samples(45, 2)},
          {"us/0", make_samples(24, 3)},
          {"us/1", make_samples(1, 4)}};
}

/// Large enough that each of three shards has a part of the middle layer.
Weights first_weights() { return make_weights({3, 90, 50, 3}); }

json pooled_job(const std::string& optimizer, const std::string& changes) {
  json job = mlp_job(R"({"model": {"hidden": [90, 50], "init": "start.safetensors"},
                         "channels": {"uplink": {"sync": "gradients"}}})");
  job["rounds"] = rounds;
  job["training"] = {{"batch", batch}, {"shuffle", false}, {"optimizer", json::parse(optimizer)}};
  return patched(job, changes);
}

void write_inputs(Deployment& deployment) {
  deployment.folder().write("start.safetensors", safetensors_of(first_weights()));
  for (const auto& [id, samples] : uneven_data())
    deployment.folder().write("data/" + id + ".csv", csv_of(samples));
}

void run_well(Deployment& deployment) {
  write_inputs(deployment);
  const int status = deployment.run();
  INFO(deployment.last().output());
  REQUIRE(status == 0);
}

std::string model_file_of(const json& job) {
  Deployment deployment(job);
  run_well(deployment);
  return read_file(deployment.model());
}

Weights one_process(const std::string& optimizer) {
  Weights weights = first_weights();
  ReferenceOptimizer reference(json::parse(optimizer));
  std::map<std::string, std::size_t> next;
  for (int round = 0; round < rounds; ++round) {
    Samples pooled;
    for (const auto& [id, samples] : uneven_data()) {
      for (std::size_t i = 0; i < batch && next[id] < samples.size(); ++i)
        pooled.push_back(samples[next[id]++]);
      next[id] %= samples.size();
    }
    reference.step(weights, pooled);
  }
  return weights;
}

/// Three scripted workers without a ring.
json scripted_job(const std::string& changes = "{}") {
  return patched(synthetic_job(R"({
    "rounds": 5, "roles": {"aggregator": {"shards": 2}, "trainer": {"realms": {"eu": 3, "us": null}, "command": ["scripted"]}},
    "channels": {"ring": null, "uplink": {"sync": "gradients", "slice_bytes": 2048}}, "model": null,
    "training": {"optimizer": {"name": "sgd", "lr": 1}}})"),
                 changes);
}

void require_exactly_once(Deployment& deployment, std::size_t count) {
  const std::vector<json> steps = deployment.events("round");
  REQUIRE(steps.size() == count);
  for (std::size_t i = 0; i < count; ++i) REQUIRE(steps[i]["round"] == i + 1);
  require_uniform(deployment.model(), synthetic_value(steps));
}

}  // namespace

TEST_CASE("workers on 1 to 3 shards equal one process on the pooled batch") {
  const std::string optimizer = GENERATE(sgd, adamw);
  const int shards = GENERATE(1, 2, 3);
  const bool rings = GENERATE(false, true);
  json job = pooled_job(optimizer, rings ? "{}" : R"({"channels": {"ring": null}})");
  job["roles"]["aggregator"]["shards"] = shards;
  Deployment deployment(job);
  run_well(deployment);
  const Weights expected = one_process(optimizer);
  REQUIRE(largest_difference(expected, first_weights()) > 0.05);
  CHECK(largest_difference(expected, read_weights(deployment.model())) < 2e-5);
  CHECK(deployment.events("round").back()["commits"].size() == (rings ? 2 : 4));
}

TEST_CASE("neither the schedule nor the slices nor the shards change a bit") {
  const json job = pooled_job(adamw, R"({"channels": {"ring": null}, "training": {"shuffle": true}})");
  const std::string usual = model_file_of(job);
  for (const char* changes :
       {R"({"channels": {"uplink": {"schedule": "fifo", "slice_bytes": 1099511627776}}})",
        R"({"channels": {"uplink": {"slice_bytes": 1100}}, "roles": {"aggregator": {"shards": 3}}})"}) {
    CAPTURE(changes);
    CHECK((model_file_of(patched(job, changes)) == usual));
  }
}

TEST_CASE("steps resume on another number of shards with the same bits") {
  const json job = pooled_job(adamw, R"({"training": {"shuffle": true}})");
  Deployment deployment(job);
  for (const auto& [shards, last] : {std::pair(3, 2), {1, 5}, {2, rounds}}) {
    json stage = job;
    stage["rounds"] = last;
    stage["roles"]["aggregator"]["shards"] = shards;
    deployment.set_job(stage);
    run_well(deployment);
  }
  CHECK((read_file(deployment.model()) == model_file_of(job)));
}

TEST_CASE("a shard that is killed and restarted changes no bit of the steps") {
  const std::string victim = GENERATE("aggregator", "aggregator#2");
  json job = pooled_job(sgd, R"({"rounds": 1000000, "checkpoint_every": 7, "channels": {"ring": null},
                                       "roles": {"aggregator": {"shards": 3}}, "training": {"shuffle": true}})");
  Deployment deployment(job);
  write_inputs(deployment);
  const auto workers = deployment.start_all();
  deployment.await_event("round", {{"round", 10}});
  workers.at(victim)->signal(SIGKILL);
  deployment.await_exit(*workers.at(victim));
  Child& again = deployment.start_aggregator({"--shard", victim == "aggregator" ? "0" : "2"});
  const int resumed = deployment.await_event("start", {{"resumed", true}})["round"];
  const std::string hash = deployment.await_event("round", {{"round", resumed + 10}})["model_hash"];
  again.signal(SIGKILL);

  job["rounds"] = resumed + 10;
  Deployment undisturbed(job);
  run_well(undisturbed);
  CHECK(undisturbed.await_event("done")["model_hash"] == hash);
  CHECK(deployment.events("restart").size() >= (victim == "aggregator" ? 0 : 1));
}

TEST_CASE("a batch that ran on withdrawn weights gets weight 0") {
  Deployment deployment(scripted_job());
  deployment.hold("eu/2", 2, 2);
  deployment.hold("eu/1", 3, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("eu/0"), "round 3 runs on 4.667");  // Two steps of all three.
  workers.at("eu/2")->signal(SIGKILL);
  deployment.await_event("round", {{"round", 2}});
  deployment.release("eu/1", 3, 1);
  deployment.await_success();

  const std::vector<json> steps = deployment.events("round");
  CHECK(trainers_in(steps.at(1)) == Names{"eu/0", "eu/1"});
  CHECK(trainers_in(steps.at(2)) == Names{"eu/1"});
  CHECK(trainers_in(steps.at(3)) == Names{"eu/0", "eu/1"});
  CHECK_THAT(workers.at("eu/1")->output(), ContainsSubstring("round 3 runs on 4.000"));
  CHECK_THAT(deployment.await_event("rejected", {{"trainer", "eu/0"}, {"round", 3}})["cause"],
             ContainsSubstring("withdrawn"));
  require_exactly_once(deployment, 5);
}

TEST_CASE("a batch counts if a restarted aggregator makes the weights that it ran on again") {
  Deployment deployment(scripted_job(R"({"checkpoint_every": 1})"));
  deployment.hold("eu/2", 2, 2);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("eu/0"), "round 3 runs on");
  deployment.await_event("round", {{"round", 1}});
  workers.at("aggregator")->signal(SIGKILL);
  deployment.await_exit(*workers.at("aggregator"));
  deployment.start_aggregator();
  deployment.release("eu/2", 2, 2);
  deployment.await_success();
  for (const json& step : deployment.events("round")) CHECK(trainers_in(step).size() == 3);
  require_exactly_once(deployment, 5);
}

TEST_CASE("a worker that dies before its gradient costs nobody else a batch") {
  Deployment deployment(
      scripted_job(GENERATE("{}", R"({"channels": {"ring": {"pair": ["trainer", "trainer"]}}})")));
  deployment.hold("eu/0", 3, 1);
  const auto workers = deployment.start_all("scripted-trainer");
  deployment.await_output(*workers.at("eu/0"), "held at 3.1");
  deployment.await_output(*workers.at("eu/1"), "round 3 runs on");
  deployment.await_event("round", {{"round", 2}});
  workers.at("eu/0")->signal(SIGKILL);
  deployment.await_success();
  for (const json& step : deployment.events("round"))
    CHECK(trainers_in(step).size() == (step["round"] < 3 ? 3 : 2));
  require_exactly_once(deployment, 5);
}

TEST_CASE("NaN at the end of a gradient whose start has been aggregated is left out") {
  Deployment deployment(scripted_job());
  deployment.folder().write("nan/eu/1/2", "");
  deployment.start_all("scripted-trainer");
  deployment.await_success();
  CHECK(trainers_in(deployment.events("round").at(1)) == Names{"eu/0", "eu/2"});
  CHECK_THAT(deployment.await_event("rejected", {{"trainer", "eu/1"}, {"round", 2}})["cause"],
             ContainsSubstring("NaN"));
  require_exactly_once(deployment, 5);
}

TEST_CASE("a backup worker covers for a straggler which then skips to the current step") {
  Deployment deployment(scripted_job(R"({"rounds": 8, "roles": {"aggregator": {"target": 2}}})"));
  for (int round = 1; round <= 5; ++round) deployment.hold("eu/0", round, 2);
  deployment.hold("eu/1", 6, 1);
  deployment.start_all("scripted-trainer");
  deployment.await_success();
  const std::vector<json> steps = deployment.events("round");
  for (int i = 0; i < 5; ++i) CHECK(trainers_in(steps.at(i)) == Names{"eu/1", "eu/2"});
  CHECK(trainers_in(steps.at(5)) == Names{"eu/0", "eu/2"});
  CHECK(deployment.events("rejected").empty());
  require_exactly_once(deployment, 8);
}

TEST_CASE("steps go on without a broker and do not flood the dashboard") {
  Deployment deployment(scripted_job(R"({"rounds": 1000000})"));
  deployment.start_all("scripted-trainer");
  const auto began = std::chrono::steady_clock::now();
  const Child& viewer =
      deployment.start({"mosquitto_sub", "-p", std::to_string(deployment.broker_address().port), "-t",
                        "fedring/trial/dashboard", "-F", "%t"});
  deployment.await_event("round", {{"round", 500}});
  const auto snapshots = std::ranges::count(viewer.output(), '\n');
  CHECK(snapshots <= 3 + (std::chrono::steady_clock::now() - began) / std::chrono::milliseconds(100));

  deployment.kill_broker();
  const json later = deployment.await_event("round", {{"round", deployment.events("round").size() + 300}});
  CHECK(trainers_in(later).size() == 3);
}

}  // namespace fedring::test::step_rounds
