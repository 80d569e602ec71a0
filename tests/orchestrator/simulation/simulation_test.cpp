// A quick slice of the simulator's seeds, and the late joiner at every instant.
#include "orchestrator/simulation/simulation.hpp"

#include "orchestrator/simulation/cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::simulation {
namespace {

job::Job job_with(const std::string& changes, const std::string& sync) {
  test::json job = test::synthetic_job(R"({"rounds": 6, "failure_timeout_s": 1, "stall_timeout_s": 10,
                                           "roles": {"trainer": {"realms": {"eu": 3, "asia": 0}}}})");
  job["roles"]["aggregator"].erase("quorum");
  job["channels"]["ring"]["sync"] = sync;
  return test::parsed(test::patched(job, changes));
}

/// In which round each trainer was ready, and in which it was first in a commit.
struct Arrivals final : Checker {
  void logged(const roles::events::Event& event) override {
    if (const auto* join = std::get_if<roles::events::Join>(&event))
      ready[join->trainer.text()] = join->round.value;
    leaves += std::holds_alternative<roles::events::Leave>(event) ? 1 : 0;
    const auto* end = std::get_if<roles::events::RoundEnd>(&event);
    if (end == nullptr) return;
    finished = end->round.value;
    for (const auto& commit : end->commits) {
      for (const roles::TrainerId& id : commit.trainers) counted.try_emplace(id.text(), finished);
    }
  }

  std::map<std::string, std::uint64_t> ready;
  std::map<std::string, std::uint64_t> counted;
  std::uint64_t finished = 0;
  int leaves = 0;
};

}  // namespace

TEST_CASE("every promise holds through a storm of faults") {
  const std::string sync = GENERATE("weights", "gradients");
  const std::string changes = GENERATE(
      "{}", R"({"channels": {"ring": null}, "model": {"init": "start.safetensors"}})",
      R"({"checkpoint_every": 4, "failure_timeout_s": 0.2})", R"({"roles": {"aggregator": {"quorum": 1}}})",
      R"({"roles": {"aggregator": {"deadline_s": 0.5}}})", R"({"roles": {"aggregator": {"target": 1}}})",
      R"({"roles": {"aggregator": {"select": {"count": 1}, "shards": 2}}})",
      R"({"roles": {"aggregator": {"select": {"count": 1}}}, "checkpoint_every": 2})",
      R"({"roles": {"aggregator": {"select": {"fraction": 0.5}, "quorum": 2}}, "channels": {"ring": null}})",
      R"({"roles": {"aggregator": {"quorum": 2, "deadline_s": 1, "join_wait_s": 0}}})");
  const job::Job job = job_with(changes, sync);
  std::uint64_t faults = 0;
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    const Outcome outcome = simulate(job, seed);
    CAPTURE(sync, changes, seed);
    REQUIRE(outcome.violation.value_or("").empty());
    faults += outcome.faults;
  }
  CHECK(faults > 400);
}

TEST_CASE("every promise holds with shards and with steps") {
  const std::string uplink = GENERATE("weights", "gradients");
  const std::string changes = GENERATE(
      R"({"roles": {"aggregator": {"shards": 3}}})",
      R"({"roles": {"aggregator": {"shards": 2}}, "channels": {"ring": null}, "checkpoint_every": 2})",
      R"({"roles": {"aggregator": {"shards": 2, "target": 3}}, "channels": {"ring": null}, "checkpoint_every": 1})",
      R"({"roles": {"aggregator": {"deadline_s": 0.3}, "trainer": {"realms": {"us": 1}}}, "checkpoint_every": 4})");
  test::json settings = test::json::parse(changes);
  settings["channels"]["uplink"]["sync"] = uplink;
  const job::Job job = job_with(settings.dump(), "weights");
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    CAPTURE(uplink, changes, seed);
    REQUIRE(simulate(job, seed).violation.value_or("").empty());
  }
}

TEST_CASE("every promise holds with tiers and in the asynchronous mode") {
  const std::string tiers = R"({
      "roles": {"trainer": {"realms": {"eu": 1, "eu/de": 2, "eu/de/north": 2, "asia/jp": 0}},
                "region": {"kind": "aggregator", "realms": {"eu": 1, "eu/de": 1, "asia": 1}, "join_wait_s": 5}},
      "channels": {"low": {"pair": ["trainer", "region"]}, "mid": {"pair": ["region", "region"]},
                   "high": {"pair": ["region", "aggregator"]}}})";
  const std::string buffered = R"({"roles": {"aggregator": {"mode": "async", "target": 1}}})";
  const auto [topology, changes] = GENERATE_COPY(Catch::Generators::table<std::string, std::string>({
      {"{}", "{}"},
      {tiers, "{}"},
      {tiers, R"({"checkpoint_every": 3, "roles": {"aggregator": {"shards": 2}}})"},
      {tiers, R"({"roles": {"aggregator": {"deadline_s": 0.5}, "region": {"select": {"count": 1}}}})"},
      {buffered, R"({"roles": {"aggregator": {"shards": 2}}})"},
      {buffered, R"({"roles": {"aggregator": {"max_staleness": 1}}, "checkpoint_every": 3})"},
      {buffered,
       R"({"roles": {"aggregator": {"target": 2, "select": {"count": 4}}}, "channels": {"ring": null}})"},
  }));
  test::json settings = test::patched(test::json::parse(topology), changes);
  if (changes.find("null") != std::string::npos) settings["channels"]["ring"] = nullptr;
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    job::Job job = job_with(settings.dump(), seed % 4 == 0 ? "gradients" : "weights");
    if (seed % 3 != 0) job.compression = job::Compression::int8;
    const std::string violation = simulate(job, seed).violation.value_or("");
    CAPTURE(topology, changes, seed, violation);
    REQUIRE(violation.empty());
  }
}

TEST_CASE("every promise holds with a best model and with no rounds") {
  const std::string changes =
      GENERATE("{}", R"({"roles": {"aggregator": {"best": {"patience": 1}, "shards": 2}}})",
               R"({"roles": {"aggregator": {"best": {"patience": 2}, "deadline_s": 0.5}}})",
               R"({"channels": {"uplink": {"sync": "gradients"}}, "checkpoint_every": 2,
                   "training": {"optimizer": {"name": "sgd"}}})",
               R"({"rounds": 0, "model": {"init": "start.safetensors"}})");
  test::json settings = test::json::parse(R"({"roles": {"trainer": {"command": ["train"]},
                                              "aggregator": {"best": {"metric": "auc", "goal": "max"}}}})");
  settings.merge_patch(test::json::parse(changes));
  const job::Job job = job_with(settings.dump(), "weights");
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    CAPTURE(changes, seed);
    REQUIRE(simulate(job, seed).violation.value_or("").empty());
  }
}

TEST_CASE("every promise holds with privacy and with robust rules") {
  const std::string sync = GENERATE("weights", "gradients");
  const std::string changes = GENERATE(
      R"({"privacy": {"secure_aggregation": true}})",
      R"({"privacy": {"secure_aggregation": {"threshold": 3}}, "roles": {"aggregator": {"shards": 2, "deadline_s": 0.5}}})",
      R"({"privacy": {"secure_aggregation": true, "site_dp": {"clip": 1, "noise": 5, "max_epsilon": 2}}})",
      R"({"privacy": {"site_dp": {"clip": 1, "noise": 5, "max_epsilon": 2}}})",
      R"({"roles": {"aggregator": {"rule": {"name": "clip"}}}})");
  test::json settings = test::json::parse(R"({"roles": {"trainer": {"realms": {"asia": 1, "africa": 2}}}})");
  settings.merge_patch(test::json::parse(changes));
  const job::Job job = job_with(settings.dump(), sync);
  for (std::uint64_t seed = 1; seed <= 60; ++seed) {
    CAPTURE(sync, changes, seed);
    REQUIRE(simulate(job, seed).violation.value_or("").empty());
  }
}

TEST_CASE("every promise holds with streaming") {
  const std::string sync = GENERATE("weights", "gradients");
  const std::string changes = GENERATE(
      "{}", R"({"roles": {"aggregator": {"shards": 2, "deadline_s": 0.8}}, "checkpoint_every": 2})",
      R"({"privacy": {"secure_aggregation": true}, "roles": {"trainer": {"realms": {"asia": 1, "africa": 2}}}})");
  test::json settings = test::json::parse(changes);
  settings["channels"]["uplink"]["streaming"] = {{"steps", 6}, {"fragments", 2}, {"delay", 2}};
  const job::Job job = job_with(settings.dump(), sync);
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    CAPTURE(sync, changes, seed);
    REQUIRE(simulate(job, seed).violation.value_or("").empty());
  }
}

TEST_CASE("every promise holds with process groups") {
  const std::string changes = GENERATE(
      "{}",
      R"({"roles": {"aggregator": {"shards": 2, "deadline_s": 0.5}}, "channels": {"uplink": {"compression": "int8"}}})",
      R"({"channels": {"uplink": {"streaming": {"steps": 6, "fragments": 2, "delay": 2}}}})");
  test::json settings = test::json::parse(changes);
  settings["roles"]["trainer"] = {{"process_group", true}, {"command", {"train"}}};
  const job::Job job = job_with(settings.dump(), "weights");
  int broken_groups = 0;
  const auto count = [&](const std::string& line) {
    broken_groups += line.find("has lost a rank") != std::string::npos ? 1 : 0;
  };
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    CAPTURE(changes, seed);
    REQUIRE(simulate(job, seed, count).violation.value_or("").empty());
  }
  CHECK(broken_groups > 0);
}

// With the first seed, a shard falls silent before the last checkpoint of a job that stops early. With the
// second, a member misses its ring's steps in the middle of a round. With the third, all trainers are started
// again in the middle of the first round that has an evaluation.
TEST_CASE("every promise holds in rare runs of a streaming job") {
  const auto [seed, sync, sign] = GENERATE(Catch::Generators::table<std::uint64_t, std::string, std::string>(
      {{3862, "weights", "aggregator hears no more from aggregator#1"},
       {7483, "gradients", "fragment 1, excused"},
       {2999, "process groups", "ROUND 2 is finished, with nobody"}}));
  test::json settings = test::json::parse(R"({
      "version": 1, "name": "simulated", "rounds": 6, "failure_timeout_s": 1, "stall_timeout_s": 10,
      "model": {"name": "synthetic"},
      "roles": {"aggregator": {"shards": 2, "best": {"metric": "loss", "goal": "min", "patience": 2}},
                "trainer": {"realms": {"eu/de": 3, "eu/fr": 1, "us": 2}, "command": ["train"]}},
      "channels": {"ring": {"pair": ["trainer", "trainer"]},
                   "uplink": {"pair": ["trainer", "aggregator"], "compression": "int8",
                              "streaming": {"steps": 6, "fragments": 2, "delay": 2}}}})");
  const bool has_groups = sync == "process groups";
  settings["roles"]["trainer"]["process_group"] = has_groups;
  settings["channels"]["ring"]["sync"] = has_groups ? "weights" : sync;
  std::string text;
  CHECK(simulate(test::parsed(settings), seed, [&](const std::string& line) { text += line; })
            .violation.value_or("")
            .empty());
  CHECK_THAT(text, ContainsSubstring(sign));
}

TEST_CASE("a committer that inherits its ring's result does not help to unmask a second sum") {
  const job::Job job = test::parsed(test::json::parse(R"({
      "version": 1, "name": "simulated", "rounds": 6, "failure_timeout_s": 1, "stall_timeout_s": 10,
      "model": {"name": "synthetic"}, "privacy": {"secure_aggregation": {"threshold": 3}},
      "roles": {"aggregator": {"shards": 2},
                "trainer": {"realms": {"eu/de": 3, "eu/fr": 1, "us": 2, "asia": 1, "africa": 2}}},
      "channels": {"ring": {"pair": ["trainer", "trainer"]}, "uplink": {"pair": ["trainer", "aggregator"]}}})"));
  std::string text;
  const auto note = [&](const std::string& line) { text += line; };
  CHECK(simulate(job, 16138, note, Hub::forgetful).violation.value_or("").empty());
  CHECK_THAT(text, ContainsSubstring("it has helped to unmask another sum"));
}

TEST_CASE("a seed replays as the same transcript") {
  const auto transcript_of = [](std::uint64_t seed) {
    std::string text;
    simulate(job_with("{}", "gradients"), seed, [&](const std::string& line) { text += line + '\n'; });
    return text;
  };
  CHECK_THAT(transcript_of(7), ContainsSubstring("FAULT") && ContainsSubstring("ROUND 6 is finished"));
  CHECK((transcript_of(7) == transcript_of(7)));
  CHECK((transcript_of(7) != transcript_of(8)));
}

// The checkers hold the rest: no ring gains a member in the middle of a round, and the job ends.
TEST_CASE("the late-joiner deadlock does not happen at any instant of the first two rounds") {
  const job::Job job = job_with("{}", GENERATE("weights", "gradients"));
  std::set<std::uint64_t> rounds_tried;
  for (std::uint64_t instant = 0;; ++instant) {
    Cluster cluster(job, 1, {});
    auto& arrivals =
        static_cast<Arrivals&>(*cluster.env().checkers.emplace_back(std::make_unique<Arrivals>()));
    while (cluster.env().actions < instant) cluster.world().step();
    if (arrivals.finished == 2) break;
    cluster.start_trainer({"eu", 3});
    cluster.start_trainer({"asia", 0});
    while (!cluster.done() && cluster.world().now() < std::chrono::minutes(1)) cluster.world().step();

    CAPTURE(instant);
    REQUIRE(cluster.done());
    REQUIRE(arrivals.leaves == 0);
    for (const char* joiner : {"eu/3", "asia/0"})
      REQUIRE(arrivals.counted.at(joiner) <= arrivals.ready.at(joiner) + 1);
    rounds_tried.insert(arrivals.ready.at("eu/3"));
  }
  CHECK(rounds_tried == std::set<std::uint64_t>{0, 1, 2, 3});
}

}  // namespace fedring::simulation
