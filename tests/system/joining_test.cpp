// Trainers that come late, with real processes.
#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/reference.hpp"
#include "tests/support/relay.hpp"

namespace fedring::test {
namespace {

using Names = std::vector<std::string>;

/// Realm eu runs with two trainers, and realm us is empty. The job can be stopped at a phase of round 2.
class RunningRealm {
 public:
  explicit RunningRealm(const std::string& sync) : deployment_(job_with(sync)) {
    deployment_.start_broker();
    deployment_.start_aggregator({"--listen", listen_.text(), "--advertise", relay_.address().text()});
    deployment_.hold("eu/0", 1, 1);
    for (const char* id : {"eu/0", "eu/1"}) members_[id] = &deployment_.start_trainer(id, "scripted-trainer");
    deployment_.await_output(*members_["eu/0"], "held at 1.1");
  }

  Deployment& deployment() { return deployment_; }

  void stop_at(const std::string& phase) {
    if (phase == "download") relay_.down().limit = relay_.down().bytes + 2000;
    if (phase == "training") holds_ = {{"eu/0", 1}, {"eu/1", 1}};
    if (phase == "between steps") holds_ = {{"eu/0", 2}, {"eu/1", 2}};
    if (phase == "reduction") holds_ = {{"eu/1", 2}};
    if (phase == "upload") holds_ = {{"eu/0", 2}};
    for (const auto& [id, step] : holds_) deployment_.hold(id, 2, step);
    deployment_.release("eu/0", 1, 1);
    for (const auto& [id, step] : holds_) deployment_.await_output(*members_[id], "held at 2.");

    if (phase == "upload") {
      relay_.up().limit = relay_.up().bytes + 2000;
      release_holds();
    }
    if (holds_.empty())
      deployment_.await("a transfer to be half done", [&] { return relay_.up().held || relay_.down().held; });
  }

  void go_on() {
    relay_.up().limit = relay_.down().limit = UINT64_MAX;
    release_holds();
  }

 private:
  // No timeout can come to the rescue within the test's own patience.
  static json job_with(const std::string& sync) {
    json job = synthetic_job(R"({"rounds": 4, "failure_timeout_s": 600, "model": null,
                                 "roles": {"trainer": {"realms": {"us": 0}, "command": ["scripted-trainer"]}}})");
    job["channels"]["ring"]["sync"] = sync;
    return job;
  }

  void release_holds() {
    for (const auto& [id, step] : holds_) deployment_.release(id, 2, step);
    holds_.clear();
  }

  job::Address listen_ = orchestrator::free_loopback_address();
  Relay relay_{listen_};
  Deployment deployment_;
  std::map<std::string, Child*> members_;
  std::map<std::string, int> holds_;
};

}  // namespace

// The deadlock: the ring waits for a joiner, the joiner for weights, and the aggregator for the ring.
// The joiners here would never get past the first step of the round that they come in, so a round that waited
// for them would never end.
TEST_CASE("the late-joiner deadlock does not happen at any phase of a round") {
  const std::string sync = GENERATE("weights", "gradients");
  const std::string phase = GENERATE("download", "training", "between steps", "reduction", "upload");
  CAPTURE(sync, phase);
  RunningRealm job(sync);
  Deployment& deployment = job.deployment();
  job.stop_at(phase);

  for (const char* id : {"eu/2", "us/0"}) {
    deployment.hold(id, 2, 1);
    deployment.start_trainer(id, "scripted-trainer");
    CHECK(deployment.await_event("join", {{"trainer", id}})["round"] == 2);
  }
  job.go_on();
  CHECK(trainers_in(deployment.await_event("round", {{"round", 2}})) == Names{"eu/0", "eu/1"});

  deployment.await_success();
  const std::vector<json> rounds = deployment.events("round");
  REQUIRE(rounds.size() == 4);
  CHECK(trainers_in(rounds[2]) == Names{"eu/0", "eu/1", "eu/2", "us/0"});
  require_uniform(deployment.model(), synthetic_value(rounds));
}

TEST_CASE("a joiner that freezes while pending does not cost the ring a failure timeout") {
  RunningRealm job("weights");
  Deployment& deployment = job.deployment();
  job.stop_at("training");
  Child& joiner = deployment.start_trainer("eu/2", "scripted-trainer");
  deployment.await_event("join", {{"trainer", "eu/2"}});
  joiner.signal(SIGSTOP);
  job.go_on();
  CHECK(trainers_in(deployment.await_event("round", {{"round", 4}})) == Names{"eu/0", "eu/1"});
}

TEST_CASE("round 1 opens after join_wait_s without a trainer that is expected") {
  Deployment deployment(synthetic_job(R"({"roles": {"aggregator": {"join_wait_s": 0.2}}})"));
  deployment.start_broker();
  deployment.start_aggregator();
  deployment.start_trainer("us/1");
  deployment.await_success();
  CHECK(trainers_in(deployment.events("round").at(0)) == Names{"us/1"});
  require_uniform(deployment.model(), 3 * 2);
}

TEST_CASE("a trainer whose tensors differ is refused with the tensor named") {
  Deployment deployment(
      synthetic_job(R"({"model": null, "roles": {"trainer": {"command": ["scripted-trainer"]}}})"));
  deployment.folder().write("wide/us/1", "");
  const auto workers = deployment.start_all("scripted-trainer");
  CHECK(deployment.await_exit(*workers.at("us/1")) == 2);
  CHECK_THAT(workers.at("us/1")->output(),
             ContainsSubstring(R"(tensor "w" is F32 [1001], and the model's is F32 [1000])"));
  CHECK(deployment.await_exit(*workers.at("aggregator")) == 0);
  CHECK(deployment.await_event("rejected")["trainer"] == "us/1");
  require_uniform(deployment.model(), 3 * (100 + 400 + 100) / 400.0);
}

TEST_CASE("a trainer with another job file is told what differs") {
  Deployment deployment(mlp_job(R"({"model": {"classes": ["cat", "dog", "eel"]}})"));
  deployment.folder().write("data/eu/0.csv", csv_of({}));
  deployment.start_broker();
  deployment.await_output(deployment.start_aggregator(), "committers dial");
  deployment.set_job(mlp_job(R"({"model": {"classes": ["dog", "cat", "eel"]}})"));
  Child& trainer = deployment.start_trainer("eu/0");
  CHECK(deployment.await_exit(trainer) == 2);
  CHECK_THAT(trainer.output(),
             ContainsSubstring("model.classes is [dog, cat, eel] here and [cat, dog, eel] there"));
  CHECK(deployment.await_event("rejected")["trainer"] == "eu/0");
}

}  // namespace fedring::test
