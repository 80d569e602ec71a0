// Sites whose C++ programs shard the model over a process group.

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"

namespace fedring::test {

TEST_CASE("sharded sites train one model and a site that loses a rank starts again as a whole") {
  json job = synthetic_job(R"({"rounds": 4, "model": null, "roles": {"aggregator": {"quorum": 3},
      "trainer": {"realms": {"asia": 1, "eu": 4, "us": 2}, "process_group": true}}})");
  job["roles"]["trainer"]["command"] = {program("sharded-trainer")};
  Deployment deployment(job);
  deployment.folder().write("die/us-3", "");
  REQUIRE(deployment.run() == 0);

  const Weights model = read_weights(deployment.model());
  const Values& weights = model.at("w");
  REQUIRE(weights.shape.front() == 5);
  std::vector<double> expected;
  for (int row = 0; row < 5; ++row) expected.insert(expected.end(), weights.shape.back(), 4.0 * row);
  CHECK(std::ranges::equal(weights.values, expected,
                           [](double a, double b) { return std::abs(a - b) < 1e-5; }));
  CHECK(std::ranges::count(model.at("base").values, 1.0) == std::ssize(expected));
  CHECK_THAT(read_file(deployment.folder() / "out/logs/us_1.log"), ContainsSubstring(" and 1."));
  for (const json& round : deployment.events("round")) CHECK(trainers_in(round).size() == 7);
  for (const json& leave : deployment.events("leave")) CHECK(leave["realm"] == "us");
}

}  // namespace fedring::test
