#include "bench/programs/drill.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "bench/programs/saved_states.hpp"
#include "job/parse/parse.hpp"
#include "tensor/buffer.hpp"
#include "tensor/files/safetensors.hpp"
#include "update/streaming.hpp"

namespace fedring::bench {
namespace {

namespace fs = std::filesystem;

double amount_of(const std::string& id) { return std::stod(id.substr(id.rfind('/') + 1)) + 1; }

/// The delta that a round adds to every element, by the synthetic model's definition.
double delta_in(const json& round) {
  std::set<std::string> seen;
  double samples = 0;
  double delta = 0;
  for (const json& commit : round["commits"]) {
    double sum = 0;
    for (const std::string id : commit["trainers"]) {
      if (!seen.insert(id).second) throw RunError(id + " is counted twice in " + round.dump());
      const double amount = amount_of(id);
      samples += 100 * amount;
      sum += 100 * amount * amount;
    }
    const auto commits = static_cast<double>(round["commits"].size());
    delta += commit.contains("staleness") ? sum / commit["samples"].get<double>() /
                                                (commits * std::sqrt(1 + commit["staleness"].get<double>()))
                                          : sum / round["samples"].get<double>();
  }
  if (round["samples"] != samples) throw RunError("the samples do not add up in " + round.dump());
  return delta;
}

/// What a round adds to each fragment, by fragment. A streaming job must have a `mix` of 0.
std::map<std::uint64_t, double> deltas_in(const json& round) {
  if (!round.contains("fragments")) return {{0, delta_in(round)}};
  std::map<std::uint64_t, double> deltas;
  for (const json& fragment : round["fragments"]) {
    double samples = 0;
    double sum = 0;
    for (const json& share : fragment["shares"]) {
      samples += share["samples"].get<double>();
      sum += share["samples"].get<double>() * amount_of(share["trainer"]);
    }
    deltas.emplace(deltas.size() + 1, samples > 0 ? sum / samples : 0);
  }
  return deltas;
}

}  // namespace

fs::path Drill::programs() { return fs::read_symlink("/proc/self/exe").parent_path(); }

Drill::Placement Drill::across(const std::map<std::string, Hosts::Host>& realms) {
  const auto place = [&realms](job::Worker& worker) {
    if (worker.kind == job::Worker::Kind::aggregator) {
      worker.command.insert(worker.command.end(), {"--listen", fmt::format("{}:0", Hosts::hub)});
    } else {
      worker.command = realms.at(worker.realm).inside(worker.command);
    }
  };
  return {job::Address{Hosts::hub, 1883}, place};
}

json Drill::job(const std::string& sync, int trainers, std::uint64_t elements) {
  json job = json::parse(R"({
    "version": 1, "name": "drill", "rounds": 1000000000, "roles": {"aggregator": {"join_wait_s": 5}},
    "channels": {"ring": {"pair": ["trainer", "trainer"]}, "uplink": {"pair": ["trainer", "aggregator"]}}})");
  job["roles"]["trainer"]["realms"] = {{"eu", trainers}, {"us", trainers}};
  job["channels"]["ring"]["sync"] = sync;
  job["model"] = {{"name", "synthetic"}, {"elements", elements}};
  return job;
}

json Drill::with_own_trainer(json job, const std::string& kind, int step_ms) {
  job.erase("model");
  job["roles"]["trainer"]["command"] = {programs() / "bench-drilled", kind, std::to_string(step_ms)};
  return job;
}

void Drill::await(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = channels::steady_time() + std::chrono::minutes(1);
  while (!condition()) {
    if (channels::steady_time() > deadline) throw RunError("the job hangs: gave up waiting for " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
}

Drill::Drill(const json& job, const Placement& placement)
    : folder_(fs::temp_directory_path() / fmt::format("fedring-drill-{}", ::getpid())) {
  fs::remove_all(folder_);
  fs::create_directories(folder_);
  std::ofstream(folder_ / "job.json") << job;
  job_ = job::load(folder_ / "job.json");
  const job::Access access =
      placement.broker
          ? job::Access{.broker = job::Broker{broker_.emplace(folder_, placement.broker).address()}.url(),
                        .insecure = true}
          : environment_.emplace(job_, job::Access{}, placement.has_tls, folder_).access();
  for (job::Worker& worker : job::plan(job_, {programs(), access, folder_})) {
    if (placement.place) placement.place(worker);
    plan_[worker.id] = worker;
  }
  for (const auto& [id, worker] : plan_) {
    if (!workers_.contains(id)) start(id);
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
  for (const auto& [id, worker] : plan_) all.push_back(id);
  return all;
}

orchestrator::Child& Drill::process(const std::string& id) {
  if (id != "broker") return workers_.at(id).value();
  return broker_ ? broker_->process() : *environment_.value().broker();
}

fs::path Drill::log_of(const std::string& id) const { return folder_ / (job::flat_realm(id) + ".log"); }

// A port may come again, so the files by which a group has met go when the group does.
void Drill::start(const std::string& id) {
  if (id == "broker" && broker_) return void(broker_.emplace(folder_, job::Address(broker_->address())));
  if (id == "broker") return environment_.value().restart_broker();
  const std::vector<std::string> group = rendezvous_.group_of(id);
  for (const std::string& each : group) workers_[each].reset();
  fs::remove_all(folder_ / job::flat_realm(group.front()));
  for (const std::string& each : group) {
    orchestrator::Launch launch{plan_.at(each).command, log_of(each), plan_.at(each).environment,
                                folder_ / job::flat_realm(group.front())};
    launch.environment.merge(rendezvous_.environment_of(each));
    fs::create_directories(launch.directory);
    workers_[each].emplace(launch);
  }
}

bool Drill::has_lost_its_group(const std::string& id) {
  const auto& exit_status = process(id).exit_status();
  return exit_status && exit_status->status == status_failed &&
         process(id).output(4000).find("has lost a rank") != std::string::npos;
}

void Drill::require_running(const std::string& id) {
  if (const auto& exit_status = process(id).exit_status()) {
    throw RunError(fmt::format("{} {}; see {}:\n{}", id, exit_status->text(), folder_.string(),
                               process(id).output(4000)));
  }
}

// A restart may cut the log back, so its end is read afresh each time.
void Drill::read_last_round() {
  constexpr std::streamoff tail_bytes = 16'384;
  std::ifstream log(folder_ / "events.jsonl", std::ios::ate);
  log.seekg(std::max<std::streamoff>(log.tellg() - tail_bytes, 0));
  std::string last;
  for (std::string line; std::getline(log, line) && !log.eof();) {
    if (line.starts_with(R"({"event":"round")")) last = line;
  }
  if (json event = json::parse(last, nullptr, /*allow_exceptions=*/false); event.is_object())
    last_round_ = std::move(event);
}

json Drill::await_rounds(std::uint64_t count, const std::function<void()>& meanwhile) {
  read_last_round();
  for (const std::uint64_t last = last_round_["round"].get<std::uint64_t>() + count;
       last_round_["round"] < last;) {
    await("a round; see " + folder_.string(), [&, seen = json(last_round_["round"])] {
      meanwhile();
      read_last_round();
      return last_round_["round"] != seen;
    });
  }
  return last_round_;
}

json Drill::await_full_round(const std::function<void()>& meanwhile) {
  await("a round with every trainer; see " + folder_.string(), [&] {
    std::size_t trainers = 0;
    const json round = await_rounds(1, meanwhile);
    for (const json& commit : round["commits"]) trainers += commit["trainers"].size();
    return trainers >= job_.aggregator.target.value_or(job_.expected_trainers().size());
  });
  return last_round_;
}

void Drill::stop() {
  for (auto& [id, worker] : workers_) {
    worker.value().signal(SIGTERM);
    await(id + " to leave", [&child = worker.value()] { return child.exit_status().has_value(); });
    const orchestrator::ExitStatus status = worker.value().exit_status().value();
    if (!status.clean() && status.signal != SIGTERM && !has_lost_its_group(id)) require_running(id);
  }
}

Drill::Audit Drill::stop_and_audit() {
  stop();
  Audit audit;
  std::map<std::uint64_t, float> totals;
  std::map<std::string, std::set<std::uint64_t>> counted;
  const json checkpointed =
      json::parse(std::ifstream(folder_ / "checkpoint/manifest.json"))["progress"]["finished"];
  std::ifstream log(folder_ / "events.jsonl");
  for (std::string line; std::getline(log, line);) {
    const json event = json::parse(line);
    if (event["event"] != "round") continue;
    if (event["round"] != ++audit.rounds)
      throw RunError(fmt::format("round {} was due, and the log has {}", audit.rounds, line));
    for (const auto& [fragment, delta] : deltas_in(event))
      totals[fragment] += event["round"] <= checkpointed ? static_cast<float>(delta) : 0;
    for (const json& commit : event["commits"]) {
      for (const std::string id : commit["trainers"]) counted[id].insert(audit.rounds);
    }
  }
  for (const auto& [id, rounds] : counted) audit.states += audit_states(log_of(id), rounds);
  audit.relative_error = error_of_model(totals);
  return audit;
}

// `totals` has what each fragment's numbers should be.
double Drill::error_of_model(const std::map<std::uint64_t, float>& totals) const {
  double relative_error = 0;
  const auto file = tensor::SafetensorsFile::open(folder_ / "model.safetensors");
  const tensor::Buffer model = tensor::Buffer::unpooled(file.layout().bytes());
  for (const auto& [spec, offset, bytes] : file.layout().entries())
    file.read(spec, 0, model.slice(offset, bytes).bytes());
  for (const auto& [offset, bytes, fragment] : update::cut_into_fragments(file.layout(), job_.fragments())) {
    const auto [least, most] = std::ranges::minmax(model.slice(offset, bytes).floats());
    const float expected = totals.at(fragment);
    const double error = std::max(expected - least, most - expected);
    relative_error = std::max(relative_error, error / expected);
    // Each round rounds to fp32 a few times. A whole round too many or too few would be off by 1 or more.
    if (!(error < 0.25))
      throw RunError(
          fmt::format("the model is from {} to {}, and the log adds up to {}", least, most, expected));
  }
  return relative_error;
}

}  // namespace fedring::bench
