#include "orchestrator/site/policy.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "job/parse/parse.hpp"

namespace fedring::orchestrator {
namespace {

constexpr std::uint64_t policy_version = 1;
constexpr std::size_t most_programs = 256;
constexpr std::uint64_t most_jobs_at_once = 64;
constexpr double longest_exit_wait_s = 24 * 3600;

SitePolicy::Program parse_program(const job::Node& node, const std::filesystem::path& base) {
  SitePolicy::Program program{node["command"].required(R"(write it as in ["python3", "train.py"])").command(),
                              base / node["folder"].text().value_or(""), parse_param_rules(node["params"])};
  if (std::error_code ignored; !is_directory(program.folder, ignored))
    node["folder"].complain("there is no folder " + printable(program.folder.string()));
  return program;
}

std::uint64_t parse_demand(const job::Node& node) {
  if (node.is(job::Value::Kind::object))
    return node["threshold"]
        .whole(job::least_threshold, job::most_secure_sites)
        .value_or(job::least_threshold);
  bool is_demanded = false;
  node.read(is_demanded);
  return is_demanded ? job::least_threshold : 0;
}

}  // namespace

std::vector<std::string> SitePolicy::program_names() const {
  std::vector<std::string> names;
  names.reserve(programs.size());
  for (const auto& [name, program] : programs) names.push_back(name);
  return names;
}

SitePolicy load_policy(const std::filesystem::path& file) {
  job::Document document(file.string(), job::read_text(file, "a site's policy"));
  const job::Node root = job::Node(document).object();
  const std::filesystem::path base = absolute(file).parent_path();
  SitePolicy policy{file, base / root["out"].text().value_or("out")};
  std::ignore = root["version"].required(R"(write "version": 1)").whole(policy_version, policy_version);
  root["max_jobs"].read(policy.max_jobs, 1, most_jobs_at_once);
  root["max_trainers"].read(policy.max_trainers, 1, job::most_in_a_realm);
  root["exit_wait_s"].read_seconds(policy.exit_wait, {0, longest_exit_wait_s});
  policy.least_threshold = parse_demand(root["privacy"].object()["secure_aggregation"]);
  for (const job::Node& program :
       root["programs"].required("name the programs that a hub may ask for").members(most_programs)) {
    if (const auto fault = job::fault_in_name(program.key())) program.complain(*fault);
    policy.programs[program.key()] = parse_program(program.object(), base);
  }
  document.throw_problems();
  return policy;
}

std::uint32_t trainers_at(const std::string& realm, const job::Job& job) {
  return std::max<std::uint32_t>(job.role_in(realm)->realms.at(realm), 1);
}

// The parser lets a job that names programs have no command, no data, no built-in model and no training
// settings but those that fedring applies itself.
job::Job admit(const SitePolicy& policy, const job::Principal& site, const std::string& name,
               const std::string& text) {
  job::Job job = job::parse("the hub's job", text);
  if (job.name != name || job.federation_name() != site.federation || job.role_in(site.realm) == nullptr)
    throw InputError("the job's name, federation or realms are not those that it was offered under");
  if (!job.has_programs()) throw InputError("the job names no program, and a site runs nothing else");
  if (job.init || job.broker)
    throw InputError("the job holds a path or a broker, which a site takes from no hub");

  const std::string& wanted = job.role_in(site.realm)->program;
  const auto program = policy.programs.find(wanted);
  if (program == policy.programs.end())
    throw InputError(fmt::format("its policy has no program {}; {}", quote(wanted),
                                 suggestion(wanted, policy.program_names())));
  if (const std::uint32_t trainers = trainers_at(site.realm, job); trainers > policy.max_trainers) {
    throw InputError(fmt::format("the job wants {} there, and its policy has max_trainers {}",
                                 counted(trainers, "trainer"), policy.max_trainers));
  }
  if (job.privacy.threshold.value_or(0) < policy.least_threshold) {
    throw InputError(fmt::format(
        "its policy demands secure aggregation with a threshold of at least {}, and the job has {}",
        policy.least_threshold, job.privacy.threshold ? std::to_string(*job.privacy.threshold) : "none"));
  }
  if (const auto objection = objection_to(job.params, program->second.params)) throw InputError(*objection);
  return job;
}

}  // namespace fedring::orchestrator
