// Whole jobs against the double-precision reference.

#include "tests/support/catch.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/reference.hpp"

namespace fedring::test::numerics {
namespace {

constexpr int rounds = 3;
constexpr int epochs = 2;
constexpr std::size_t batch = 8;
constexpr double tolerance = 5e-6;

const char* const sgd = R"({"name": "sgd", "lr": 0.1, "momentum": 0.9, "weight_decay": 0.01})";
const char* const adamw =
    R"({"name": "adamw", "lr": 0.01, "beta1": 0.8, "beta2": 0.99, "eps": 1e-4, "weight_decay": 0.1})";

/// Uneven on purpose: the committer of eu runs out first, us/1 has one sample, and most last batches are
/// short.
std::map<std::string, Samples> uneven_data() {
  return {{"eu/0", make_samples(11, 1)},
          {"eu/1", make_samples(45, 2)},
          {"eu/2", make_samples(24, 3)},
          {"us/0", make_samples(30, 4)},
          {"us/1", make_samples(1, 5)}};
}

Weights first_weights() { return make_weights({3, 5, 3}); }

json uneven_job(const std::string& optimizer, const std::string& changes) {
  json job =
      mlp_job(R"({"roles": {"trainer": {"realms": {"eu": 3}}}, "model": {"init": "start.safetensors"}})");
  job["rounds"] = rounds;
  job["training"] = {
      {"epochs", epochs}, {"batch", batch}, {"shuffle", false}, {"optimizer", json::parse(optimizer)}};
  return patched(job, changes);
}

void write_inputs(Deployment& deployment) {
  deployment.folder().write("start.safetensors", safetensors_of(first_weights()));
  for (const auto& [id, samples] : uneven_data())
    deployment.folder().write("data/" + id + ".csv", csv_of(samples));
}

std::vector<Samples> batches_of(const Samples& samples) {
  std::vector<Samples> batches;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    for (std::size_t i = 0; i < samples.size(); ++i) {
      if (i % batch == 0) batches.emplace_back();
      batches.back().push_back(samples[i]);
    }
  }
  return batches;
}

/// FedAvg over parties that each go through their batches once a round.
Weights federated_average(const std::map<std::string, std::vector<Samples>>& parties,
                          const std::string& optimizer,
                          const std::string& server = R"({"name": "fedavg", "lr": 1})", double mu = 0) {
  Weights global = first_weights();
  ReferenceServer aggregator(json::parse(server));
  std::map<std::string, ReferenceOptimizer> optimizers;
  for (int round = 0; round < rounds; ++round) {
    std::vector<std::pair<Weights, double>> results;
    for (const auto& [party, batches] : parties) {
      auto& [weights, samples] = results.emplace_back(global, 0);
      for (const Samples& each : batches) {
        optimizers.try_emplace(party, json::parse(optimizer)).first->second.step(weights, each, &global, mu);
        samples += static_cast<double>(each.size());
      }
    }
    aggregator.step(global, weighted_mean(results));
  }
  return global;
}

void require_model(Deployment& deployment, const Weights& expected) {
  write_inputs(deployment);
  const int status = deployment.run();
  INFO(deployment.last().output());
  REQUIRE(status == 0);
  REQUIRE(largest_difference(expected, first_weights()) > 0.05);
  REQUIRE(largest_difference(expected, read_weights(deployment.model())) < tolerance);
}

}  // namespace

TEST_CASE("hybrid and classical jobs both equal flat FedAvg") {
  const std::string optimizer = GENERATE(sgd, adamw);
  const bool hybrid = GENERATE(true, false);
  std::map<std::string, std::vector<Samples>> trainers;
  for (const auto& [id, samples] : uneven_data()) trainers[id] = batches_of(samples);

  Deployment deployment(uneven_job(optimizer, hybrid ? "{}" : R"({"channels": {"ring": null}})"));
  require_model(deployment, federated_average(trainers, optimizer));
  for (const json& round : deployment.events("round")) {
    CHECK(round["commits"].size() == (hybrid ? 2 : 5));
    CHECK(round["samples"] == epochs * (11 + 45 + 24 + 30 + 1));
  }
}

TEST_CASE("two tiers and three equal flat FedAvg and evaluate each realm") {
  const std::string realms = GENERATE(R"({"eu": 1, "us": 1})", R"({"eu": 1, "eu/de": 1, "us": 1})");
  const bool deep = realms.find("eu/de") != std::string::npos;
  std::map<std::string, std::vector<Samples>> trainers;
  for (const auto& [id, samples] : uneven_data()) trainers[id] = batches_of(samples);
  json job = uneven_job(adamw, R"({"data": {"test": "data/{realm}/{index}.csv"},
      "roles": {"trainer": {"realms": {"eu": 1, "eu/de": 2}}, "region": {"kind": "aggregator"}},
      "channels": {"uplink": {"pair": ["trainer", "region"]}, "global": {"pair": ["region", "aggregator"]}}})");
  job["roles"]["region"]["realms"] = json::parse(realms);
  if (deep) job["channels"]["nested"]["pair"] = {"region", "region"};
  Deployment deployment(job);
  for (const int index : {0, 1}) {
    deployment.folder().write("data/eu/de/" + std::to_string(index) + ".csv",
                              csv_of(uneven_data().at("eu/" + std::to_string(index + 1))));
  }
  require_model(deployment, federated_average(trainers, adamw));
  const json commit = deployment.events("round").back()["commits"][0];
  CHECK(commit["committer"] == "eu/aggregator");
  CHECK(commit["trainers"] == json{"eu/0", "eu/de/0", "eu/de/1"});
  CHECK(deployment.events("eval").back()["realms"]["eu/de"]["samples"] == 45 + 24);
}

TEST_CASE("compressed rounds stay close to exact ones and shards change no bit") {
  const auto [compression, error] =
      GENERATE(Catch::Generators::table<std::string, double>({{"bf16", 2e-3}, {"int8", 5e-3}}));
  json job = uneven_job(
      sgd, R"({"model": {"hidden": [900], "init": null}, "training": {"optimizer": {"lr": 0.01}}})");
  const auto model_of = [](const json& settings) {
    Deployment deployment(settings);
    write_inputs(deployment);
    REQUIRE(deployment.run() == 0);
    return read_weights(deployment.model());
  };
  const Weights exact = model_of(job);
  job["channels"]["uplink"]["compression"] = compression;
  const Weights compressed = model_of(job);
  CHECK(largest_difference(compressed, exact) > 0);
  CHECK(largest_difference(compressed, exact) < error);

  CHECK(largest_difference(compressed,
                           model_of(patched(job, R"({"roles": {"aggregator": {"shards": 3}}})"))) == 0);
}

TEST_CASE("each server optimiser matches the reference and a restart on other shards changes no bit") {
  const std::string server =
      GENERATE(R"({"name": "fedavg", "lr": 0.5})", R"({"name": "fedavgm", "lr": 0.8, "momentum": 0.7})",
               R"({"name": "diloco", "lr": 0.6, "momentum": 0.8})",
               R"({"name": "fedadam", "lr": 0.05, "beta1": 0.8, "beta2": 0.7, "tau": 0.01})",
               R"({"name": "fedyogi", "lr": 0.05, "beta1": 0.8, "beta2": 0.3, "tau": 0.01})",
               R"({"name": "fedadagrad", "lr": 0.1, "beta1": 0.8, "tau": 0.01})");
  CAPTURE(server);
  const std::string local = R"({"name": "sgd", "lr": 0.1, "momentum": 0, "weight_decay": 0})";
  std::map<std::string, std::vector<Samples>> trainers;
  for (const auto& [id, samples] : uneven_data()) trainers[id] = batches_of(samples);
  json job = uneven_job(local, "{}");
  job["roles"]["aggregator"]["optimizer"] = json::parse(server);
  Deployment undisturbed(job);
  require_model(undisturbed, federated_average(trainers, local, server));

  Deployment restarted(patched(job, R"({"rounds": 2, "roles": {"aggregator": {"shards": 2}}})"));
  write_inputs(restarted);
  REQUIRE(restarted.run() == 0);
  restarted.set_job(job);
  REQUIRE(restarted.run() == 0);
  CHECK((read_file(restarted.model()) == read_file(undisturbed.model())));
}

TEST_CASE("FedProx matches the reference") {
  std::map<std::string, std::vector<Samples>> trainers;
  for (const auto& [id, samples] : uneven_data()) trainers[id] = batches_of(samples);
  const Weights expected = federated_average(trainers, sgd, R"({"name": "fedavg", "lr": 1})", 0.5);
  REQUIRE(largest_difference(expected, federated_average(trainers, sgd)) > 0.01);
  Deployment deployment(uneven_job(sgd, R"({"training": {"fedprox": {"mu": 0.5}}})"));
  require_model(deployment, expected);
}

TEST_CASE("a gradient ring equals training on the realm's pooled batch") {
  const std::string optimizer = GENERATE(sgd, adamw);
  std::map<std::string, std::vector<Samples>> realms;
  for (const auto& [id, samples] : uneven_data()) {
    std::vector<Samples>& pooled = realms[id.substr(0, 2)];
    const std::vector<Samples> own = batches_of(samples);
    pooled.resize(std::max(pooled.size(), own.size()));
    for (std::size_t step = 0; step < own.size(); ++step)
      pooled[step].insert(pooled[step].end(), own[step].begin(), own[step].end());
  }
  Deployment deployment(uneven_job(optimizer, R"({"channels": {"ring": {"sync": "gradients"}}})"));
  require_model(deployment, federated_average(realms, optimizer));
}

TEST_CASE("two runs give the same bits whoever comes first and another seed does not") {
  const std::string sync = GENERATE("weights", "gradients");
  json job = uneven_job(adamw, R"({"model": {"init": null}, "training": {"shuffle": true}})");
  job["channels"]["ring"]["sync"] = sync;

  const auto model_of = [&](int seed, const std::vector<std::string>& arrivals) {
    job["seed"] = seed;
    Deployment deployment(job);
    write_inputs(deployment);
    deployment.start_broker();
    deployment.start_aggregator();
    for (const std::string& id : arrivals) {
      deployment.start_trainer(id);
      deployment.await_event("join", {{"trainer", id}});
    }
    deployment.await_success();
    return read_file(deployment.model());
  };
  const std::string first = model_of(1, {"eu/0", "eu/1", "eu/2", "us/0", "us/1"});
  CHECK((first == model_of(1, {"us/1", "eu/2", "us/0", "eu/1", "eu/0"})));
  CHECK((first != model_of(2, {"eu/0", "eu/1", "eu/2", "us/0", "us/1"})));
}

TEST_CASE("every round's model is evaluated on the trainers' test data") {
  Deployment deployment(uneven_job(sgd, R"({"data": {"test": "data/{realm}/{index}.csv"}})"));
  write_inputs(deployment);
  REQUIRE(deployment.run() == 0);

  Samples all;
  for (const auto& [id, samples] : uneven_data()) all.insert(all.end(), samples.begin(), samples.end());
  const Loss expected = loss_of(read_weights(deployment.model()), all);
  const std::vector<json> evals = deployment.events("eval");
  REQUIRE(evals.size() == rounds);
  CHECK(evals.back()["round"] == rounds);
  CHECK(evals.back()["samples"] == all.size());
  CHECK(evals.back()["realms"]["us"]["samples"] == 31);
  CHECK(evals.back()["metrics"]["loss"].get<double>() == Approx(expected.mean).epsilon(1e-5));
  CHECK(evals.back()["metrics"]["accuracy"].get<double>() == Approx(expected.accuracy));
}

TEST_CASE("the aggregator's learning rate scales the mean delta") {
  Deployment deployment(
      synthetic_job(R"({"roles": {"aggregator": {"optimizer": {"name": "fedavg", "lr": 0.3}}}})"));
  REQUIRE(deployment.run() == 0);
  require_uniform(deployment.model(), 3 * 0.3 * (1 * 100 + 2 * 200) / 300);
}

TEST_CASE("a round with no samples leaves the model as it was and says so") {
  Deployment deployment(uneven_job(sgd, GENERATE("{}", R"({"channels": {"ring": {"sync": "gradients"}}})")));
  write_inputs(deployment);
  for (const auto& [id, samples] : uneven_data())
    deployment.folder().write("data/" + id + ".csv", csv_of({}));
  REQUIRE(deployment.run() == 1);
  CHECK(largest_difference(first_weights(), read_weights(deployment.model())) == 0);
  CHECK(deployment.await_event("round", {{"round", rounds}, {"samples", 0}}).contains("note"));
}

TEST_CASE("empty commits do not make a quorum") {
  Deployment deployment(uneven_job(sgd, R"({"roles": {"aggregator": {"quorum": 2}}})"));
  write_inputs(deployment);
  for (const char* file : {"data/us/0.csv", "data/us/1.csv"}) deployment.folder().write(file, csv_of({}));
  REQUIRE(deployment.run() == 1);
  CHECK(largest_difference(first_weights(), read_weights(deployment.model())) == 0);
  CHECK_THAT(deployment.events("round").at(0)["note"], ContainsSubstring("no quorum"));
}

TEST_CASE("an update with NaN is dropped and named while the ring's other members count") {
  json job = synthetic_job(R"({"model": null})");
  job["roles"]["trainer"]["command"] = {program("scripted-trainer")};
  job["channels"]["ring"]["sync"] = GENERATE("weights", "gradients");
  Deployment deployment(job);
  deployment.folder().write("nan/eu/0/2", "");
  REQUIRE(deployment.run() == 0);

  const std::vector<json> all = deployment.events("round");
  CHECK(trainers_in(all.at(1)) == std::vector<std::string>{"eu/1", "us/0", "us/1"});
  CHECK(trainers_in(all.at(2)).size() == 4);
  CHECK(deployment.await_event("rejected", {{"round", 2}})["trainer"] == "eu/0");
  require_uniform(deployment.model(), synthetic_value(all));
}

}  // namespace fedring::test::numerics
