
#include "diagnostics/error.hpp"
#include "orchestrator/flame/import.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::orchestrator::flame {
namespace {

using test::json;

const char* const regions = R"({
  "roles": [
    {"name": "ward", "isDataConsumer": true,
     "groupAssociation": [{"peers": "oslo", "up": "north"}, {"peers": "bergen", "up": "north"}, {"peers": "south", "up": "south"}]},
    {"name": "hub", "groupAssociation": [{"top": "all"}]},
    {"name": "region", "replica": 1, "groupAssociation": [{"up": "north", "top": "all"}, {"up": "south", "top": "all"}]}],
  "channels": [{"name": "peers", "pair": ["ward", "ward"]}, {"name": "top", "pair": ["hub", "region"]},
               {"name": "up", "pair": ["ward", "region"]}]})";

/// `changes` is a JSON Patch of the schema.
json imported(const std::string& changes, const std::string& model = "{}") {
  const test::TempFolder folder;
  folder.write("schema.json", json::parse(regions).patch(json::parse(changes)).dump());
  folder.write(
      "dataSpec.json",
      R"([{"role": "ward", "datasetGroups": {"oslo": ["a", "b"], "bergen": ["c"], "south": ["d"]}}])");
  folder.write(
      "modelSpec.json",
      test::patched(json::parse(R"({"hyperparameters": {"rounds": 7, "batchSize": 3}})"), model).dump());
  json job = json::parse(import_job(folder.path()).job);
  test::parsed(job);
  return job;
}

const char* const ring_alone = R"([{"op": "remove", "path": "/roles/2"}, {"op": "remove", "path": "/roles/1"},
    {"op": "remove", "path": "/channels/2"}, {"op": "remove", "path": "/channels/1"},
    {"op": "replace", "path": "/roles/0/groupAssociation", "value": [{"peers": "oslo"}, {"peers": "bergen"}, {"peers": "south"}]}])";

}  // namespace

TEST_CASE("a Flame job keeps its roles and groups and trainers and rounds") {
  const json job = imported("[]");
  CHECK(job["rounds"] == 7);
  CHECK(job["roles"]["ward"]["realms"] == json{{"north/oslo", 2}, {"north/bergen", 1}, {"south", 1}});
  CHECK(job["roles"]["region"]["realms"] == json{{"north", 1}, {"south", 1}});
  CHECK(job["roles"]["hub"] == json{{"kind", "aggregator"}, {"optimizer", {{"name", "fedavg"}}}});
  CHECK(job["channels"]["peers"]["pair"] == json::array({"ward", "ward"}));
}

TEST_CASE("a Flame job with only a ring gains a root and keeps its algorithms") {
  const auto [model, root] = GENERATE(Catch::Generators::table<std::string, std::string>({
      {R"({"optimizer": {"sort": "fedyogi", "kwargs": {"eta": 0.5, "beta_1": 0.25}}})",
       R"({"optimizer": {"name": "fedyogi", "lr": 0.5, "beta1": 0.25}})"},
      {R"({"selector": {"sort": "random", "kwargs": {"k": 2}}})", R"({"select": {"count": 2}})"},
      {R"({"selector": {"sort": "random", "kwargs": {"k": 9}}})", "{}"},
      {R"({"optimizer": {"sort": "fedbuff"}, "selector": {"sort": "fedbuff", "kwargs": {"c": 3}}, "hyperparameters": {"aggGoal": 2}})",
       R"({"mode": "async", "target": 2, "select": {"count": 3}})"},
  }));
  CHECK(imported(ring_alone, model)["roles"]["aggregator"] ==
        test::patched({{"kind", "aggregator"}, {"optimizer", {{"name", "fedavg"}}}}, root));
  CHECK(
      imported(ring_alone,
               R"({"optimizer": {"sort": "fedprox", "kwargs": {"mu": 0.5}}})")["training"]["fedprox"]["mu"] ==
      0.5);
}

TEST_CASE("what fedring cannot express of a Flame job is named") {
  const auto [changes, model, cause] =
      GENERATE(Catch::Generators::table<std::string, std::string, std::string>({
          {"[]", R"({"optimizer": {"sort": "scaffold"}})", R"(optimizer.sort: fedring has no "scaffold")"},
          {"[]", R"({"selector": {"sort": "oort", "kwargs": {"aggr_num": 1}}})", R"(fedring has no "oort")"},
          {"[]", R"({"optimizer": {"sort": "fedavg", "kwargs": {"agg": 1}}})",
           "optimizer.kwargs: fedring can import none"},
          {"[]", R"({"optimizer": {"sort": "fedbuff"}})", "modelSpec.json: optimizer: fedring cannot"},
          {"[]", R"({"baseModel": {"name": "resnet", "version": 2}})", "no model registry"},
          {"[]", R"({"hyperparameters": {"rounds": null}})", "hyperparameters.rounds: missing"},
          {R"([{"op": "replace", "path": "/roles/2/replica", "value": 2}])", "{}", "cannot express replicas"},
          {R"([{"op": "add", "path": "/channels/-", "value": {"name": "x", "pair": ["hub", "region"]}},
           {"op": "add", "path": "/roles/1/groupAssociation/0/x", "value": "a"},
           {"op": "replace", "path": "/roles/2/groupAssociation", "value": [{"up": "north", "top": "all", "x": "a"}]}])",
           "{}", "no coordinator"},
          {R"([{"op": "replace", "path": "/channels/0/name", "value": "top"}])", "{}",
           "another channel has this name"},
          {R"([{"op": "remove", "path": "/roles/0/groupAssociation/0/peers"}])", "{}",
           "on all of the role's channels"},
          {R"([{"op": "add", "path": "/roles/1/groupAssociation/0/tpo", "value": "a"}])", "{}",
           R"(no channel "tpo")"},
          {R"([{"op": "add", "path": "/roles/1/groupAssociation/-", "value": {"top": "more"}}])", "{}",
           "side by side"},
          {R"([{"op": "replace", "path": "/roles/0/groupAssociation/0/up", "value": "east"}])", "{}",
           R"(group "east")"},
          {R"([{"op": "replace", "path": "/channels/0/pair/0", "value": "wart"}])", "{}", "no such role"},
      }));
  CHECK_THROWS_WITH(imported(changes, model), ContainsSubstring(cause));
}

}  // namespace fedring::orchestrator::flame
