#include "job/plan.hpp"

#include <cstdlib>

#include "diagnostics/error.hpp"
#include "job/tier.hpp"

namespace fedring::job {

std::vector<Worker> plan(const Job& job, const Deployment& deployment) {
  const std::filesystem::path file = std::filesystem::absolute(job.file);
  const auto built_in = [&](const char* program, const std::vector<std::string>& flags) {
    std::vector<std::string> command{deployment.programs / program, file};
    command.insert(command.end(), flags.begin(), flags.end());
    if (deployment.broker) command.insert(command.end(), {"--broker", broker_url(*deployment.broker)});
    return command;
  };

  std::vector<Worker> workers;
  const auto add_aggregator = [&](const Tier& tier, std::string id, std::vector<std::string> flags) {
    if (deployment.out) flags.insert(flags.end(), {"--out", std::filesystem::absolute(*deployment.out)});
    workers.push_back({std::move(id), tier.role().name, Worker::Kind::aggregator, tier.realm(),
                       built_in("fedring-aggregator", flags)});
  };
  for (std::uint32_t shard = 0; shard < job.aggregator.shards; ++shard) {
    std::vector<std::string> flags;
    if (job.aggregator.shards > 1) flags = {"--shard", std::to_string(shard)};
    add_aggregator(Tier(job), job.aggregator.shard_name(shard), flags);
  }
  for (const Tier& tier : Tier::middles(job))
    add_aggregator(tier, tier.name(), {"--role", tier.role().name, "--realm", tier.realm()});

  for (const TrainerId& id : job.expected_trainers()) {
    const TrainerRole& role = *job.role_in(id.realm);
    const std::string index = std::to_string(id.index);
    Worker& worker = workers.emplace_back(Worker{.id = id.text(), .role = role.name, .realm = id.realm});
    if (role.command.empty()) {
      worker.command = built_in("fedring-trainer", {"--realm", id.realm, "--index", index});
      continue;
    }
    worker.command = role.command;
    worker.directory = file.parent_path();
    worker.environment = {{"FEDRING_JOB", file}, {"FEDRING_REALM", id.realm}, {"FEDRING_INDEX", index}};
    if (deployment.broker) worker.environment["FEDRING_BROKER"] = broker_url(*deployment.broker);
    if (deployment.out) worker.environment["FEDRING_OUT"] = std::filesystem::absolute(*deployment.out);
  }
  return workers;
}

std::string flag_or_environment(const std::string& flag, const char* variable) {
  const char* value = std::getenv(variable);
  return flag.empty() && value != nullptr ? value : flag;
}

std::optional<Address> choose_broker(const Job& job, const std::string& flag) {
  const std::string url = flag_or_environment(flag, "FEDRING_BROKER");
  return url.empty() ? job.broker : parse_broker_url(url);
}

Address require_broker(const Job& job, const std::string& flag) {
  if (auto broker = choose_broker(job, flag)) return *std::move(broker);
  throw InputError(
      "no broker is named; pass --broker mqtt://HOST:PORT, set FEDRING_BROKER, or add \"broker\" to " +
      job.file.string());
}

std::filesystem::path default_out(const Job& job) { return std::filesystem::path("out") / job.name; }

}  // namespace fedring::job
