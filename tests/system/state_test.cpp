// What the built-in trainer and a C++ program keep of their own across restarts.

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/reference.hpp"

namespace fedring::test {
namespace {

/// Runs the job to each of these rounds in turn, and gives its model's file.
std::string model_after(json job, const std::vector<int>& stops) {
  Deployment deployment(job);
  int seed = 0;
  for (const char* id : {"eu/0", "eu/1", "us/0", "us/1"}) {
    ++seed;
    deployment.folder().write(std::string("data/") + id + ".csv", csv_of(make_samples(9UL * seed, seed)));
  }
  for (const int rounds : stops) {
    job["rounds"] = rounds;
    deployment.set_job(job);
    const int status = deployment.run();
    INFO(deployment.last().output());
    REQUIRE(status == 0);
  }
  return read_file(deployment.model());
}

}  // namespace

TEST_CASE("the built-in trainer resumes with its moments and its residual") {
  const std::string changes =
      GENERATE("{}", R"({"channels": {"ring": null}})", R"({"channels": {"ring": {"sync": "gradients"}}})",
               R"({"channels": {"uplink": {"compression": "int8"}}})");
  CAPTURE(changes);
  const json job = patched(mlp_job(R"({"training": {"optimizer": {"name": "adamw", "lr": 0.01}}})"), changes);
  const std::string undisturbed = model_after(job, {5});
  CHECK(model_after(job, {1, 3, 5}) == undisturbed);
  CHECK(model_after(job, {4}) != undisturbed);
}

TEST_CASE("a C++ program has its optimiser and its own state and its local tensor back after a crash") {
  json job = synthetic_job(
      R"({"rounds": 5, "model": null, "roles": {"trainer": {"realms": {"eu": 1, "us": null}}}})");
  job["roles"]["trainer"]["command"] = {program("stateful-trainer")};
  Deployment deployment(job);
  deployment.folder().write("die/1", "");
  deployment.folder().write("die/4", "");
  REQUIRE(deployment.run() == 0);
  CHECK_THAT(deployment.last().output(), ContainsSubstring("starting it again (2 of 3)"));
  CHECK_THAT(read_file(deployment.folder() / "out/logs/eu_0.log"),
             ContainsSubstring("it ends on 5, 50, 0 and 500."));
}

}  // namespace fedring::test
