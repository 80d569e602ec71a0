// Keeps configs/job.schema.json in step with the parser. The tests change sample jobs at every place, and
// require the schema and the parser to agree on the keys that exist there and on the values that those keys
// take.
#include <boost/mp11/algorithm.hpp>
#include <regex>
#include <set>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "diagnostics/error.hpp"
#include "job/parse/parse.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::job {
namespace {

using test::json;
using Pointer = json::json_pointer;

const json& schema_text() {
  static const json text = json::parse(test::read_file(test::source_folder() / "configs/job.schema.json"));
  return text;
}

bool schema_accepts(const json& job) {
  static valijson::Schema schema;
  [[maybe_unused]] static const bool ready = [] {
    valijson::SchemaParser().populateSchema(valijson::adapters::NlohmannJsonAdapter(schema_text()), schema);
    return true;
  }();
  static valijson::Validator validator;
  return validator.validate(schema, valijson::adapters::NlohmannJsonAdapter(job), nullptr);
}

std::string problems_in(const json& job) {
  try {
    test::parsed(job);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

/// Rules that relate two places are beyond the schema.
bool relates_places(const std::string& problems) {
  static const std::regex rules(
      "no role is|the realms expect|no round can|cannot reach the aggregator|has an? \\w+ already|a "
      "channel joins|"
      "the limit is|model.inputs is|only CSV files|does not read|needs training data|name a "
      "built-in|model.name: missing|"
      "one root aggregator|asynchronous mode|steps are|are compressed|which all uplinks|middle "
      "aggregator|has no effect|process group|backup workers|which optimizer the aggregator|"
      "0 rounds|nothing evaluates|name a program|does not go with|it hides a site|expected over half|one "
      "round spends|"
      "would be trimmed|brings its own rule|gets whole tensors|secure aggregation needs|"
      "one fragment travels|at most one for each");
  return std::regex_search(problems, rules);
}

/// Between them, these jobs use every key.
std::vector<json> samples() {
  const json full = test::mlp_job(R"({
    "$schema": "job.schema.json", "seed": 1, "broker": "mqtt://host:1", "checkpoint_every": 2,
    "failure_timeout_s": 5, "stall_timeout_s": 5, "abandon_timeout_s": 60,
    "roles": {
      "aggregator": {"kind": "aggregator", "join_wait_s": 1, "quorum": 1, "shards": 1, "mode": "sync",
                     "outlier_margin": 50, "keep_checkpoints": 2,
                     "target": 1, "deadline_s": 9, "optimizer": {"name": "fedavg", "lr": 1}},
      "trainer": {"kind": "trainer", "command": ["program", "argument"], "process_group": true}},
    "channels": {"ring": {"sync": "weights", "backend": "auto", "compression": "none", "bucket_bytes": 9},
                 "uplink": {"sync": "weights", "backend": "tcp", "compression": "none"}},
    "model": {"init": "start.safetensors", "classes": ["cat", "dog"]},
    "data": {"train": "train.csv", "test": "test.csv", "features": ["a", "b", "c"], "split": {"name": "iid"}},
    "training": {"epochs": 1, "shuffle": true, "optimizer": {"momentum": 0.5, "weight_decay": 0}}})");
  const json idx = test::mlp_job(R"({
    "roles": {"aggregator": {"select": {"count": 1},
                             "optimizer": {"name": "fedyogi", "lr": 1, "beta1": 0.5, "beta2": 0.5, "tau": 0.1}}},
    "channels": {"ring": {"num_packs": 0, "agg_small_grads_max_bytes": 9, "agg_small_grads_max_group": 2}},
    "data": {"train": {"images": "i", "labels": "l"}, "test": {"images": "i", "labels": "l"}, "label": null,
             "split": {"name": "dirichlet", "alpha": 1}},
    "training": {"fedprox": {"mu": 1},
                 "optimizer": {"name": "adamw", "beta1": 0.9, "beta2": 0.9, "eps": 0.1, "weight_decay": 0}}})");
  const json steps = test::mlp_job(R"({
    "channels": {"uplink": {"sync": "gradients", "schedule": "priority", "slice_bytes": 4096}}})");
  const json tiers = test::mlp_job(R"({"roles": {"region": {"kind": "aggregator", "realms": {"eu": 1}}},
    "channels": {"low": {"pair": ["trainer", "region"]}, "high": {"pair": ["region", "aggregator"]}}})");
  const json buffered =
      test::mlp_job(R"({"roles": {"aggregator": {"mode": "async", "target": 1, "max_staleness": 2,
    "staging_bytes": 0}}})");
  const json study = test::synthetic_job(R"({"federation": "clinics", "params": {}, "model": null,
    "roles": {"aggregator": {"best": {"metric": "auc", "goal": "max", "patience": 3}},
              "trainer": {"program": "fit"}}})");
  return {
      full,
      study,
      test::synthetic_job(
          R"({"roles": {"trainer": {"realms": {"a": 1, "b": 1, "c": 1}}, "aggregator": {"quorum": 3}}, "privacy": {
    "secure_aggregation": {"threshold": 3}, "site_dp": {"clip": 1, "noise": 2, "delta": 0.001, "max_epsilon": 9}}})"),
      test::synthetic_job(R"({"roles": {"trainer": {"realms": {"a": 1, "b": 1, "c": 1}},
                                            "aggregator": {"rule": {"name": "trimmed_mean", "fraction": 0.4}}}})"),
      test::synthetic_job(R"({"roles": {"aggregator": {"rule": {"name": "clip", "norm": 2}}}})"),
      test::synthetic_job(R"({"roles": {"aggregator": {"command": ["program"]}}})"),
      test::synthetic_job(
          R"({"channels": {"uplink": {"streaming": {"steps": 8, "fragments": 2, "delay": 1, "mix": 0.5}}}})"),
      idx,
      steps,
      tiers,
      buffered,
      test::synthetic_job(R"({"model": {"step_ms": 1, "init": "start.safetensors"},
    "roles": {"aggregator": {"select": {"fraction": 0.5}, "optimizer": {"name": "diloco", "momentum": 0.5}}}})"),
      test::synthetic_job(R"({"roles": {"trainer": {"command": ["program"]}},
                                  "model": {"name": null, "tensors": null, "elements": null, "init": "s"}})")};
}

void visit(const json& value, const Pointer& place,
           const std::function<void(const json&, const Pointer&)>& visitor) {
  visitor(value, place);
  if (!value.is_structured()) return;
  for (const auto& [key, child] : value.items()) visit(child, place / key, visitor);
}

/// Values of every type, every bound in the schema with its neighbours, and every word that it lists.
std::set<json> probes() {
  std::set<json> values{nullptr, true, "", "word", "two words", json::array(), json::object(), -1, 0.5, 1e30};
  visit(schema_text(), Pointer(), [&](const json& value, const Pointer& place) {
    if (place.empty()) return;
    if (place.back() == "enum") values.insert(value.begin(), value.end());
    if (!place.back().ends_with("imum")) return;
    if (value.is_number_float()) values.insert({value, value.get<double>() * 0.9});
    if (value.is_number_integer())
      values.insert({value, value.get<std::int64_t>() - 1, value.get<std::uint64_t>() + 1});
  });
  return values;
}

}  // namespace

TEST_CASE("the example jobs pass both the parser and the schema") {
  int examples = 0;
  for (const test::fs::path& path : test::fs::directory_iterator(test::source_folder() / "configs")) {
    if (path.extension() != ".json" || path.stem().extension() == ".schema") continue;
    CAPTURE(path);
    CHECK_NOTHROW(load(path));
    CHECK(schema_accepts(json::parse(test::read_file(path))));
    ++examples;
  }
  CHECK(examples > 0);
}

TEST_CASE("the schema takes every server optimiser with all its keys and their defaults") {
  boost::mp11::mp_for_each<ServerOptimizer>([](auto optimizer) {
    json job = test::synthetic_job();
    json& settings = job["roles"]["aggregator"]["optimizer"] = {{"name", optimizer.name}};
    for (const Key& key : optimizer.keys()) settings[key.name] = key.value;
    CAPTURE(settings.dump());
    CHECK(problems_in(job).empty());
    CHECK(schema_accepts(job));

    json in_schema{{"name", optimizer.name}};
    visit(schema_text(), Pointer(), [&](const json& properties, const Pointer& /*place*/) {
      const Pointer names("/name/enum");
      if (!properties.is_object() || !properties.contains(names)) return;
      if (std::ranges::count(properties[names], in_schema["name"]) == 0) return;
      for (const auto& [key, property] : properties.items()) {
        if (key != "name") in_schema[key] = property.value("default", json());
      }
    });
    CHECK(in_schema == settings);
  });
}

TEST_CASE("the parser and the schema know the same keys") {
  std::set<std::string> in_schema;
  visit(schema_text(), Pointer(), [&](const json&, const Pointer& place) {
    const Pointer parent = place.parent_pointer();
    if (!parent.empty() && parent.back() == "properties") in_schema.insert(place.back());
  });
  in_schema.erase("trainer");  // Names of roles, not keys.
  in_schema.erase("aggregator");

  std::set<std::string> in_parser;
  std::set<std::string> in_samples;
  for (const json& sample : samples()) {
    visit(sample, Pointer(), [&](const json& value, const Pointer& place) {
      if (!value.is_object() || place == Pointer("/params")) return;
      json changed = sample;
      changed[place / "zzzzzzzzzzzz"] = "z";
      CAPTURE(place.to_string());
      CHECK_FALSE(schema_accepts(changed));

      // The parser's complaint lists the keys that it looks for there.
      const std::string problems = problems_in(changed);
      std::smatch choices;
      if (!std::regex_search(problems, choices, std::regex("unknown key; the choices are (.*)"))) return;
      std::istringstream list(std::regex_replace(choices.str(1), std::regex(","), ""));
      for (std::string key; list >> key;) in_parser.insert(key);
      for (const auto& [key, child] : value.items()) in_samples.insert(key);
    });
  }
  CHECK(in_parser == in_schema);
  CHECK(in_parser == in_samples);
}

TEST_CASE("the parser and the schema take the same values") {
  const std::set<json> values = probes();
  for (const json& sample : samples()) {
    REQUIRE(problems_in(sample).empty());
    const auto compare = [](const json& job, const Pointer& place, const std::string& change) {
      const std::string problems = problems_in(job);
      CAPTURE(place.to_string(), change, problems);
      if (!relates_places(problems)) CHECK(schema_accepts(job) == problems.empty());
    };
    visit(sample, Pointer(), [&](const json&, const Pointer& place) {
      if (place.empty()) return;
      json changed = sample;
      for (const json& value : values) {
        changed[place] = value;
        compare(changed, place, value.dump());
      }
      if (!changed[place.parent_pointer()].is_object()) return;
      changed[place.parent_pointer()].erase(place.back());
      compare(changed, place, "removed");
    });
  }
}

}  // namespace fedring::job
