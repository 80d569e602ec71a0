// `fedring run`.
#include <fmt/core.h>

#include <csignal>

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/reference.hpp"

namespace fedring::test {
namespace {

/// Living processes that work in the deployment's folder, as all that `run` starts there do.
std::size_t processes_in(const TempFolder& folder) {
  std::size_t count = 0;
  for (const fs::path& process : fs::directory_iterator("/proc")) {
    std::error_code ignored;
    if (fs::read_symlink(process / "cwd", ignored) == fs::canonical(folder.path())) ++count;
  }
  return count;
}

void write_data(Deployment& deployment) {
  for (const char* id : {"eu/0", "eu/1", "us/0", "us/1"}) {
    deployment.folder().write(fmt::format("data/{}.csv", id), csv_of(make_samples(20, 1)));
  }
}

}  // namespace

TEST_CASE("run prints a plain line for each round and says where the model is") {
  Deployment deployment(mlp_job(R"({"data": {"test": "data/eu/0.csv"}})"));
  write_data(deployment);
  REQUIRE(deployment.run() == 0);
  const std::string output = deployment.last().output();
  CHECK_THAT(
      output,
      Matches(
          R"([^]*round 2/3  2 realms, 4 trainers  loss [.\d]+  test accuracy [.\d]+% \(round 1, mean of 2 sites\))"
          R"(  [.\d]+ kB up, [.\d]+ kB down  \d+ s left\n[^]*)"));
  CHECK_THAT(output, ContainsSubstring("final model on 80 test samples") &&
                         EndsWith("the model is out/model.safetensors\n"));
  CHECK_THAT(output, !ContainsSubstring("\x1b"));
  deployment.await("the workers to be gone", [&] { return processes_in(deployment.folder()) == 0; });
}

TEST_CASE("a signal to run leaves no process behind and the job resumes") {
  const auto [signal, status] =
      GENERATE(Catch::Generators::table<int, int>({{SIGINT, 130}, {SIGTERM, 143}, {SIGKILL, -SIGKILL}}));
  json job = synthetic_job(R"({"model": null})");
  job["roles"]["trainer"]["command"] = {program("scripted-trainer")};
  Deployment deployment(job);
  deployment.hold("eu/0", 3, 1);
  Child& run = deployment.start({program("fedring"), "run", "job.json", "--out", "out"});
  deployment.await_output(run, "round 2/3");
  CHECK(processes_in(deployment.folder()) == 7);
  run.signal(signal);
  CHECK(deployment.await_exit(run) == status);
  deployment.await("the workers to be gone", [&] { return processes_in(deployment.folder()) == 0; });

  deployment.release("eu/0", 3, 1);
  REQUIRE(deployment.run() == 0);
  CHECK_THAT(deployment.last().output(), ContainsSubstring("resuming after round 2 of 3"));
  CHECK(deployment.events("round").size() == 3);
  require_uniform(deployment.model(), 5);
}

TEST_CASE("run shows a worker's own error and leaves no process behind") {
  Deployment deployment(mlp_job());
  write_data(deployment);
  std::string expected;
  int status = 2;
  SECTION("a trainer's data") {
    deployment.folder().write("data/us/1.csv", "a,b,c,label\n1,2,3,0\n1,two,3,1\n");
    expected = R"(data/us/1.csv:3: column "b": "two" is not a number)";
  }
  SECTION("the aggregator's initial weights") {
    deployment.set_job(mlp_job(R"({"model": {"init": "start.safetensors"}})"));
    deployment.folder().write("start.safetensors", safetensors_of(make_weights({3, 4, 3})));
    expected = R"(tensor "layers.0.weight" is F32 [4, 3], and the model's is F32 [5, 3])";
  }
  SECTION("a program that is not there") {
    deployment.set_job(mlp_job(R"({"roles": {"trainer": {"command": ["./trian.py"]}}})"));
    expected = R"(roles.trainer: cannot start "./trian.py": No such file)";
  }
  SECTION("a user's program and what it started") {
    deployment.set_job(mlp_job(
        R"({"roles": {"trainer": {"command": ["sh", "-c", "sleep 600 & echo no GPU in job $FEDRING_JOB >&2; exit 7"]}}})"));
    expected = ".log):\n  no GPU in job /";
    status = 1;
  }
  CHECK(deployment.run() == status);
  CHECK_THAT(deployment.last().output(), ContainsSubstring(expected));
  deployment.await("the workers to be gone", [&] { return processes_in(deployment.folder()) == 0; });
}

TEST_CASE("the same folder takes more rounds of the same job and no other job") {
  Deployment deployment(synthetic_job());
  REQUIRE(deployment.run() == 0);
  REQUIRE(deployment.run() == 0);
  deployment.set_job(synthetic_job(R"({"rounds": 5})"));
  REQUIRE(deployment.run() == 0);
  CHECK(deployment.events("round").size() == 5);
  const std::string model = read_file(deployment.model());

  deployment.set_job(synthetic_job(R"({"rounds": 9, "seed": 4})"));
  CHECK(deployment.run() == 2);
  CHECK_THAT(deployment.last().output(), ContainsSubstring("seed is 4 here and 0 there"));
  CHECK((read_file(deployment.model()) == model));
  require_uniform(deployment.model(), 5 * 5 / 3.0);
}

TEST_CASE("run says so when updates are rejected") {
  Deployment deployment(mlp_job(R"({"training": {"epochs": 3}})"));
  for (const char* id : {"eu/0", "eu/1", "us/0", "us/1"}) {
    deployment.folder().write(fmt::format("data/{}.csv", id),
                              "a,b,c,label\n1e30,-1e30,1e30,0\n1e30,-1e30,1e30,1\n");
  }
  REQUIRE(deployment.run() == 1);
  CHECK_THAT(deployment.last().output(),
             ContainsSubstring("rejected us/1: its update holds NaN or Inf") &&
                 ContainsSubstring("no round has changed the model") &&
                 ContainsSubstring("round 2/3  0 realms, 0 trainers  no samples, so the model is unchanged"));
}

TEST_CASE("a second run on the same broker fails and spares the first") {
  json job = synthetic_job(R"({"model": null})");
  job["roles"]["trainer"]["command"] = {program("scripted-trainer")};
  Deployment deployment(job);
  deployment.start_broker();
  deployment.hold("eu/0", 2, 1);
  Child& first = deployment.start({program("fedring"), "run", "job.json", "--out", "out"});
  deployment.await_event("round");
  CHECK(deployment.await_exit(deployment.start({program("fedring"), "run", "job.json", "--out", "other"})) ==
        1);
  CHECK_THAT(deployment.last().output(), ContainsSubstring("another aggregator, at 127.0.0.1:"));
  CHECK(deployment.run() == 2);
  deployment.release("eu/0", 2, 1);
  CHECK(deployment.await_exit(first) == 0);
  CHECK(deployment.events("leave").empty());
}

TEST_CASE("a finished job that is run again is not evaluated twice and takes no other data") {
  Deployment deployment(mlp_job(R"({"data": {"test": "data/eu/0.csv"}})"));
  write_data(deployment);
  REQUIRE(deployment.run() == 0);
  deployment.set_job(mlp_job(R"({"rounds": 4, "data": {"test": "data/eu/0.csv"}})"));
  REQUIRE(deployment.run() == 0);
  REQUIRE(deployment.run() == 0);
  CHECK(deployment.events("eval").size() == 4);

  deployment.set_job(mlp_job(R"({"rounds": 4, "data": {"train": "data/eu/0.csv"}})"));
  CHECK(deployment.run() == 2);
  CHECK_THAT(deployment.last().output(),
             ContainsSubstring("data.train is data/eu/0.csv here and data/{realm}/{index}.csv there"));
}

TEST_CASE("run starts a crashed worker again") {
  json job = synthetic_job(R"({"model": null})");
  job["roles"]["trainer"]["command"] = {
      "sh", "-c", R"(mkdir "tried-$FEDRING_REALM$FEDRING_INDEX" && kill -9 $$; exec "$0")",
      program("scripted-trainer")};
  Deployment deployment(job);
  REQUIRE(deployment.run() == 0);
  CHECK_THAT(deployment.last().output(),
             ContainsSubstring("us/1 was killed by signal 9 (Killed); starting it again (1 of 3)"));
  require_uniform(deployment.model(), 5);
}

TEST_CASE("run goes on without a trainer that keeps crashing") {
  json job = synthetic_job(R"({"model": null, "roles": {"aggregator": {"join_wait_s": 0}}})");
  job["roles"]["trainer"]["command"] = {
      "sh", "-c",
      R"([ "$FEDRING_REALM$FEDRING_INDEX" = us1 ] || exec "$0"; until [ -e crash ]; do sleep 0.01; done; exit 9)",
      program("scripted-trainer")};
  Deployment deployment(job);
  for (const char* id : {"eu/0", "eu/1", "us/0"}) deployment.hold(id, 2, 1);
  Child& run = deployment.start({program("fedring"), "run", "job.json", "--out", "out"});
  deployment.await_output(run, "round 1/3");
  deployment.folder().write("crash", "");
  deployment.await_output(run, "going on without it: us/1 exited with status 9");
  for (const char* id : {"eu/0", "eu/1", "us/0"}) deployment.release(id, 2, 1);
  CHECK(deployment.await_exit(run) == 0);
}

TEST_CASE("the demo job learns Fashion-MNIST", "[slow]") {
  Deployment deployment(json::parse(read_file(source_folder() / "configs/fashion-hybrid.json")));
  Child& run = deployment.start({program("fedring"), "run", "job.json", "--out", "out"});
  for (int round = 1; round <= 15; ++round)
    deployment.await_event("round", {{"round", round}, {"samples", 60'000}});
  REQUIRE(deployment.await_exit(run) == 0);
  CHECK(deployment.await_event("eval", {{"round", 15}, {"samples", 10'000}})["metrics"]["accuracy"] >= 0.84);
}

TEST_CASE("several trainer roles share one job") {
  Deployment deployment(synthetic_job(R"({
    "roles": {"aggregator": null, "hub": {"kind": "aggregator"}, "edge": {"kind": "trainer", "realms": {"zürich": 3}}},
    "channels": {"uplink": {"pair": ["hub", "trainer"]}, "edge-uplink": {"pair": ["edge", "hub"]}}})"));
  REQUIRE(deployment.run() == 0);
  CHECK(deployment.events("round").at(0)["commits"].size() == 2 + 3);
  require_uniform(deployment.model(), synthetic_value(deployment.events("round")));
}

}  // namespace fedring::test
