#include "tests/support/deployment.hpp"

#include <fmt/core.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "job/parse/parse.hpp"
#include "job/tier.hpp"
#include "tests/support/catch.hpp"

namespace fedring::test {
namespace {

#ifdef FEDRING_SANITIZED
constexpr std::chrono::minutes patience(5);
#else
constexpr std::chrono::minutes patience(2);
#endif

std::string hold_file(const std::string& id, int round, int step) {
  return fmt::format("hold/{}/{}.{}", id, round, step);
}

}  // namespace

const job::Address& Deployment::broker_address() {
  if (!broker_address_) broker_address_ = orchestrator::free_loopback_address();
  return *broker_address_;
}

void Deployment::start_broker() {
  broker_address_ = broker_.emplace(folder_.path(), broker_address_).address();
}

Child& Deployment::start(const std::vector<std::string>& command) {
  orchestrator::Launch launch{
      command, folder_ / fmt::format("process-{}.log", children_.size()), {}, folder_.path()};
  if (broker_address_) launch.environment["FEDRING_BROKER"] = job::Broker{*broker_address_}.url();
  return children_.emplace_back(launch);
}

Child& Deployment::start_aggregator(std::vector<std::string> flags) {
  flags.insert(flags.begin(), {program("fedring-aggregator"), "job.json", "--out", "out"});
  return start(flags);
}

Child& Deployment::start_trainer(const std::string& id, const std::string& name) {
  const std::size_t slash = id.rfind('/');
  return start({program(name), "job.json", "--realm", id.substr(0, slash), "--index", id.substr(slash + 1)});
}

std::map<std::string, Child*> Deployment::start_all(const std::string& trainer_program) {
  start_broker();
  std::map<std::string, Child*> workers{{"aggregator", &start_aggregator()}};
  const job::Job job = job::load(folder_ / "job.json");
  for (std::uint32_t shard = 1; shard < job.aggregator.shards; ++shard)
    workers[job.aggregator.shard_name(shard)] = &start_aggregator({"--shard", std::to_string(shard)});
  for (const job::Tier& tier : job::Tier::middles(job))
    workers[tier.name()] = &start_aggregator({"--realm", tier.realm()});
  for (const job::TrainerId& id : job.expected_trainers()) {
    workers[id.text()] = &start_trainer(id.text(), trainer_program);
  }
  return workers;
}

int Deployment::run() { return await_exit(start({program("fedring"), "run", "job.json", "--out", "out"})); }

void Deployment::await(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline)
      FAIL("gave up waiting for " << what << '\n' << transcript());
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

int Deployment::await_exit(Child& child) {
  await(fmt::format("process {} to exit", child.pid()), [&] { return child.exit_status().has_value(); });
  const orchestrator::ExitStatus exit_status = child.exit_status().value();
  return exit_status.signal != 0 ? -exit_status.signal : exit_status.status;
}

void Deployment::await_output(Child& child, const std::string& text) {
  await("the output " + text, [&] { return child.output().find(text) != std::string::npos; });
}

json Deployment::await_event(const std::string& kind, const json& having) {
  json found;
  await(fmt::format("a {} event with {}", kind, having.dump()), [&] {
    for (const json& event : events(kind)) {
      json amended = event;
      amended.update(having);
      if (amended != event) continue;
      found = event;
      return true;
    }
    return false;
  });
  return found;
}

void Deployment::await_success() {
  for (Child& child : children_) {
    const int status = await_exit(child);
    INFO((status == 0 ? "" : transcript()));
    if (status != -SIGKILL) REQUIRE(status == 0);
  }
}

std::vector<json> Deployment::events(const std::string& kind) const {
  std::vector<json> found;
  std::istringstream log(read_file(folder_ / "out/events.jsonl"));
  for (std::string line; std::getline(log, line) && !log.eof();) {
    // A restart rewrites the end of the log.
    if (json event = json::parse(line, nullptr, false); event.is_object() && event.at("event") == kind)
      found.push_back(std::move(event));
  }
  return found;
}

void Deployment::hold(const std::string& id, int round, int step) {
  folder_.write(hold_file(id, round, step), "");
}

void Deployment::release(const std::string& id, int round, int step) {
  REQUIRE(fs::remove(folder_ / hold_file(id, round, step)));
}

std::string Deployment::transcript() const {
  std::string text;
  for (const Child& child : children_)
    text += fmt::format("--- process {}\n{}", child.pid(), child.output(4000));
  return text;
}

pid_t child_of(const Child& parent, const std::string& words) {
  for (const fs::path& process : fs::directory_iterator("/proc")) {
    const auto text_of = [&](const char* name) {
      std::ostringstream text;
      text << std::ifstream(process / name).rdbuf();
      return text.str();
    };
    if (text_of("status").find("\nPPid:\t" + std::to_string(parent.pid()) + "\n") == std::string::npos)
      continue;
    std::string command = text_of("cmdline");
    std::ranges::replace(command, '\0', ' ');
    if (command.find(words) != std::string::npos) return std::stoi(process.filename());
  }
  throw std::runtime_error("no child runs with " + words);
}

std::vector<std::string> trainers_in(const json& round) {
  std::vector<std::string> trainers;
  for (const json& commit : round.at("commits")) {
    for (const json& trainer : commit.at("trainers")) trainers.push_back(trainer);
  }
  return trainers;
}

double synthetic_value(const std::vector<json>& rounds) {
  double value = 0;
  for (const json& round : rounds) {
    std::uint64_t samples = 0;
    for (const json& commit : round.at("commits")) {
      double sum = 0;
      for (const std::string id : commit.at("trainers")) {
        const std::uint64_t amount = std::stoull(id.substr(id.rfind('/') + 1)) + 1;
        samples += 100 * amount;
        sum += static_cast<double>(100 * amount * amount);
      }
      value += commit.contains("staleness") ? sum / commit.at("samples").get<double>() /
                                                  std::sqrt(1 + commit.at("staleness").get<double>()) /
                                                  static_cast<double>(round.at("commits").size())
                                            : sum / round.at("samples").get<double>();
    }
    REQUIRE(round.at("samples") == samples);
  }
  return value;
}

void require_uniform(const fs::path& model, double value) {
  const Weights weights = read_weights(model);
  REQUIRE(!weights.empty());
  for (const auto& [name, tensor] : weights) {
    INFO(name);
    const auto [least, most] = std::ranges::minmax(tensor.values);
    REQUIRE(least == Approx(value).epsilon(1e-5));
    REQUIRE(most == Approx(value).epsilon(1e-5));
  }
}

}  // namespace fedring::test
