#include "job/plan.hpp"

#include <algorithm>
#include <cctype>

#include "job/principal.hpp"
#include "job/tier.hpp"

namespace fedring::job {
namespace {

namespace fs = std::filesystem;

/// Flags without their dashes, each with its value if it takes one.
using Options = std::vector<std::pair<std::string, std::optional<std::string>>>;

/// `all` names the folder of all kits.
Access access_of(const Principal& principal, Access all) {
  if (!all.kit.empty()) all.kit = all.kit / principal.folder();
  return all;
}

Options with_access(Options options, const Access& access) {
  if (!access.broker.empty()) options.emplace_back("broker", parse_broker_url(access.broker).url());
  if (!access.broker_ca.empty()) options.emplace_back("broker-ca", fs::absolute(access.broker_ca));
  if (!access.kit.empty()) options.emplace_back("kit", fs::absolute(access.kit));
  if (!access.proxy.empty()) {
    const Proxy proxy = parse_proxy_url(access.proxy);
    if (proxy.login.user.empty()) options.emplace_back("proxy", "http://" + proxy.address.text());
  }
  if (access.insecure) options.emplace_back("insecure", std::nullopt);
  return options;
}

std::vector<std::string> command_line(const fs::path& program, const fs::path& file, const Options& options) {
  std::vector<std::string> command{program, file};
  for (const auto& [name, value] : options) {
    command.push_back("--" + name);
    if (value) command.push_back(*value);
  }
  return command;
}

std::map<std::string, std::string> variables_for(const Options& options) {
  std::map<std::string, std::string> variables;
  for (auto [name, value] : options) {
    std::ranges::transform(name, name.begin(), [](char c) { return c == '-' ? '_' : std::toupper(c); });
    variables["FEDRING_" + name] = value.value_or("1");
  }
  return variables;
}

}  // namespace

std::vector<Worker> plan(const Job& job, const Deployment& deployment) {
  const fs::path file = fs::absolute(job.file);
  std::vector<Worker> workers;
  const auto add_aggregator = [&](const Tier& tier, std::string id, Options options) {
    if (deployment.out || !tier.role().command.empty())
      options.emplace_back("out", fs::absolute(deployment.out.value_or(default_out(job))));
    options = with_access(options, access_of(Principal::of(job, tier.id()), deployment.access));
    const fs::path program = deployment.programs / "fedring-aggregator";
    Worker& worker = workers.emplace_back(Worker{std::move(id), tier.role().name, Worker::Kind::aggregator,
                                                 tier.realm(), command_line(program, file, options)});
    if (tier.role().command.empty()) return;
    options.insert(options.end(), {{"job", file}, {"aggregator", program}});
    worker.command = tier.role().command;
    worker.directory = file.parent_path();
    worker.environment = variables_for(options);
  };
  for (std::uint32_t shard = 0; shard < job.aggregator.shards; ++shard) {
    add_aggregator(Tier(job), job.aggregator.shard_name(shard),
                   job.aggregator.shards > 1 ? Options{{"shard", std::to_string(shard)}} : Options{});
  }
  for (const Tier& tier : Tier::middles(job))
    add_aggregator(tier, tier.name(), {{"role", tier.role().name}, {"realm", tier.realm()}});

  if (job.has_programs()) return workers;
  for (const TrainerId& id : job.expected_trainers()) {
    Deployment own = deployment;
    own.access = access_of(Principal::of(job, id), deployment.access);
    workers.push_back(plan_trainer(job, id, own));
  }
  return workers;
}

Worker plan_trainer(const Job& job, const TrainerId& id, const Deployment& deployment) {
  const fs::path file = fs::absolute(job.file);
  const TrainerRole& role = *job.role_in(id.realm);
  Options options =
      with_access({{"realm", id.realm}, {"index", std::to_string(id.index)}}, deployment.access);
  if (deployment.out) options.emplace_back("out", fs::absolute(*deployment.out));
  Worker worker{.id = id.text(), .role = role.name, .realm = id.realm};
  if (role.is_built_in()) {
    worker.command = command_line(deployment.programs / "fedring-trainer", file, options);
    return worker;
  }
  options.emplace_back("job", file);
  worker.command = role.command;
  worker.directory = file.parent_path();
  worker.environment = variables_for(options);
  return worker;
}

fs::path default_out(const Job& job) { return fs::path("out") / job.name; }

}  // namespace fedring::job
