#include "bench/drill.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "job/parse.hpp"
#include "tensor/safetensors.hpp"

namespace fedring::bench {
namespace {

namespace fs = std::filesystem;

/// What a round adds to every element, by the synthetic model's definition.
double change_in(const json& round) {
  std::set<std::string> seen;
  double samples = 0;
  double sum = 0;
  for (const json& commit : round["commits"]) {
    for (const std::string id : commit["trainers"]) {
      if (!seen.insert(id).second) throw RunError(id + " is counted twice in " + round.dump());
      const double amount = std::stod(id.substr(id.rfind('/') + 1)) + 1;
      samples += 100 * amount;
      sum += 100 * amount * amount;
    }
  }
  if (round["samples"] != samples) throw RunError("the samples do not add up in " + round.dump());
  return samples > 0 ? sum / samples : 0;
}

}  // namespace

json Drill::job(const std::string& sync, int trainers, std::uint64_t elements) {
  json job = json::parse(R"({
    "version": 1, "name": "drill", "rounds": 1000000000, "roles": {"aggregator": {"join_wait_s": 5}},
    "channels": {"ring": {"pair": ["trainer", "trainer"]}, "uplink": {"pair": ["trainer", "aggregator"]}}})");
  job["roles"]["trainer"]["realms"] = {{"eu", trainers}, {"us", trainers}};
  job["channels"]["ring"]["sync"] = sync;
  job["model"] = {{"name", "synthetic"}, {"elements", elements}};
  return job;
}

void Drill::await(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = channels::steady_time() + std::chrono::minutes(1);
  while (!condition()) {
    if (channels::steady_time() > deadline) throw RunError("the job hangs: gave up waiting for " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
}

Drill::Drill(const json& job)
    : folder_(fs::temp_directory_path() / fmt::format("fedring-drill-{}", ::getpid())) {
  fs::remove_all(folder_);
  fs::create_directories(folder_);
  std::ofstream(folder_ / "job.json") << job;
  job_ = job::load(folder_ / "job.json");
  const job::Deployment deployment{fs::read_symlink("/proc/self/exe").parent_path(),
                                   broker_.emplace(folder_).address(), folder_};
  for (const job::Worker& worker : job::plan(job_, deployment)) {
    commands_[worker.id] = worker.command;
    start(worker.id);
  }
  await_full_round();
}

Drill::~Drill() {
  workers_.clear();
  std::error_code ignored;
  if (std::uncaught_exceptions() == 0) fs::remove_all(folder_, ignored);
}

std::vector<std::string> Drill::ids() const {
  std::vector<std::string> all{"broker"};
  for (const auto& [id, command] : commands_) all.push_back(id);
  return all;
}

orchestrator::Child& Drill::process(const std::string& id) {
  return id == "broker" ? broker_.value().process() : workers_.at(id).value();
}

void Drill::start(const std::string& id) {
  if (id == "broker") {
    broker_.emplace(folder_, job::Address(broker_.value().address()));
  } else {
    workers_[id].emplace(orchestrator::Launch{commands_.at(id), folder_ / (job::flat_realm(id) + ".log")});
  }
}

void Drill::require_running(const std::string& id) {
  if (const auto& ending = process(id).ending()) {
    throw RunError(
        fmt::format("{} {}; see {}:\n{}", id, ending->text(), folder_.string(), process(id).output(4000)));
  }
}

void Drill::read_new_rounds() {
  std::ifstream log(folder_ / "events.jsonl");
  log.seekg(log_read_);
  for (std::string line; std::getline(log, line) && !log.eof(); log_read_ = log.tellg()) {
    // A restart may rewrite the end of the log, and leave this reader in the middle of a line.
    const json event = json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (event.is_object() && event.value("event", "") == "round") last_round_ = event;
  }
}

json Drill::await_rounds(std::uint64_t count, const std::function<void()>& meanwhile) {
  read_new_rounds();
  for (const std::uint64_t last = last_round_["round"].get<std::uint64_t>() + count;
       last_round_["round"] < last;) {
    await("a round; see " + folder_.string(), [&, seen = json(last_round_["round"])] {
      meanwhile();
      read_new_rounds();
      return last_round_["round"] > seen;
    });
  }
  return last_round_;
}

json Drill::await_full_round() {
  await("a round with every trainer; see " + folder_.string(), [&] {
    std::size_t trainers = 0;
    const json round = await_rounds(1);
    for (const json& commit : round["commits"]) trainers += commit["trainers"].size();
    return trainers == job_.expected_trainers().size();
  });
  return last_round_;
}

Drill::Audit Drill::stop_and_audit() {
  for (auto& [id, worker] : workers_) {
    worker.value().signal(SIGTERM);
    await(id + " to leave", [&child = worker.value()] { return child.ending().has_value(); });
    if (!worker.value().ending().value().clean()) require_running(id);
  }
  Audit audit;
  double expected = 0;
  std::ifstream log(folder_ / "events.jsonl");
  for (std::string line; std::getline(log, line);) {
    const json event = json::parse(line);
    if (event["event"] != "round") continue;
    if (event["round"] != ++audit.rounds)
      throw RunError(fmt::format("round {} was due, and the log has {}", audit.rounds, line));
    expected += change_in(event);
  }
  tensor::Pool pool;
  const auto file = tensor::SafetensorsFile::open(folder_ / "model.safetensors");
  const tensor::Buffer model = file.read(file.layout(), pool);
  const auto [least, most] = std::ranges::minmax(model.floats());
  const double error = std::max(expected - least, most - expected);
  audit.relative_error = error / expected;
  // Each round rounds to fp32 a few times. A whole round too many or too few would be off by 1 or more.
  if (!(error < 0.25))
    throw RunError(
        fmt::format("the model is from {} to {}, and the log adds up to {}", least, most, expected));
  return audit;
}

}  // namespace fedring::bench
