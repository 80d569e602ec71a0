// A C++ program in a study, started by the sites' agents. tests/python/studies has the other cases.

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"

namespace fedring::test {

TEST_CASE("agents run a C++ program that reads params and makes sums and finishes its job") {
  Deployment deployment(synthetic_job(
      R"({"name": "study", "rounds": 10, "model": null, "federation": "hospitals", "params": {"step": 2},
    "roles": {"trainer": {"program": "study"}, "aggregator": {"best": {"metric": "auc", "goal": "max"}}}})"));
  const std::string broker = "mqtts://" + orchestrator::free_loopback_address().text();
  REQUIRE(deployment.await_exit(
              deployment.start({program("fedring"), "provision", "job.json", "--broker", broker})) == 0);
  deployment.await_output(deployment.start({program("fedring"), "broker", "--kit", "kits/broker"}),
                          " running");
  for (const std::string realm : {"eu", "us"}) {
    json policy = json::parse(
        R"({"version": 1, "max_trainers": 2, "programs": {"study": {"params": {"step": {"type": "number"}}}}})");
    policy["out"] = realm;
    policy["programs"]["study"]["command"] = {program("study-trainer")};
    deployment.folder().write(realm + ".json", policy.dump());
    deployment.start({program("fedring"), "site", realm + ".json", "--kit", "kits/sites/" + realm});
  }
  Child& run = deployment.start({program("fedring"), "run", "job.json", "--kits", "kits", "--out", "out"});
  REQUIRE(deployment.await_exit(run) == 0);

  // Of the 16 pairs, the positives of 1.5 beat two negatives each, and those of 2.5 all four.
  CHECK(deployment.events("eval").back()["metrics"]["auc"] == 0.75);
  require_uniform(deployment.model(), 8);
  require_uniform(deployment.folder() / "out/best.safetensors", 2);
  const fs::path folder = fs::directory_iterator(deployment.folder() / "us/study")->path();
  deployment.await("the program's last line", [&] {
    return read_file(folder / "logs/us_1.log").find("4 trainers had 6, and then 24") != std::string::npos;
  });
}

}  // namespace fedring::test
