#include "orchestrator/flame/import.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "job/parse/parse.hpp"
#include "job/tier.hpp"
#include "orchestrator/flame/topology.hpp"

namespace fedring::orchestrator::flame {
namespace {

namespace fs = std::filesystem;
using job::Node;
using Json = nlohmann::ordered_json;

constexpr job::Range any_amount{0, 1e30};
constexpr std::size_t most_keys = 1024;

std::string name_for(const fs::path& folder) {
  const std::string name =
      fs::weakly_canonical(fs::absolute(folder / "schema.json")).parent_path().filename();
  return job::fault_in_name(name) ? "flame" : name;
}

Json job_of(const Topology& topology, const std::string& name) {
  Json job{{"version", 1}, {"name", name}, {"rounds", 1}};
  for (const Role& role : topology.roles) {
    Json& entry = job["roles"][role.name] = {{"kind", role.trains ? "trainer" : "aggregator"}};
    if (!role.realms.empty()) entry["realms"] = role.realms;
    if (role.trains) entry["command"] = {"python3", "train.py"};
  }
  for (const auto& [channel, lower, upper] : topology.channels)
    job["channels"][channel]["pair"] = Json::array({lower, upper});
  return job;
}

/// Flame's name for an algorithm, which is the first of `known` if the section is missing.
std::optional<std::string> sort_of(const Node& section, const std::vector<std::string>& known) {
  std::string sort = section["sort"].text().value_or(known.front());
  if (std::ranges::count(known, sort) > 0) return sort;
  section["sort"].complain(fmt::format("fedring has no {}; it can import {}", quote(sort), listing(known)));
  std::ignore = section["kwargs"];
  return std::nullopt;
}

/// Returns the section's kwargs, renamed by `keys`. A key that maps to "" is dropped, and a key that is not
/// listed is refused.
Json kwargs_of(const Node& section, const std::map<std::string, std::string>& keys) {
  Json renamed = Json::object();
  const Node kwargs = section["kwargs"].object();
  if (keys.empty() && kwargs.size() > 0) kwargs.complain("fedring can import none of these");
  for (const auto& [key, name] : keys) {
    if (const auto value = kwargs[key].number(any_amount); value && !name.empty()) renamed[name] = *value;
  }
  return renamed;
}

void read_optimizer(const Node& model, const Node& goal, Json& root, Json& job) {
  const Node section = model["optimizer"].object();
  const auto sort = sort_of(section, {"fedavg", "fedadam", "fedyogi", "fedadagrad", "fedprox", "fedbuff"});
  if (!sort) return;
  Json& optimizer = root["optimizer"] = {{"name", "fedavg"}};
  if (sort == "fedbuff") {
    optimizer.update(kwargs_of(section, {{"learning_rate", "lr"}}));
    root["mode"] = "async";
    root["target"] = goal.whole(1, job::most_trainers).value_or(1);
    return;
  }
  if (goal) goal.complain("fedring has a goal only for the optimizer fedbuff");
  if (sort == "fedprox") {
    const Json term = kwargs_of(section, {{"mu", "mu"}});
    job["training"]["fedprox"] = term;
  } else if (sort == "fedavg") {
    std::ignore = kwargs_of(section, {});
  } else {
    optimizer["name"] = *sort;
    // FedAdagrad takes beta_2, and makes no use of it.
    optimizer.update(kwargs_of(section, {{"eta", "lr"},
                                         {"beta_1", "beta1"},
                                         {"beta_2", sort == "fedadagrad" ? "" : "beta2"},
                                         {"tau", "tau"}}));
  }
}

/// How many workers each aggregator takes, if not all.
std::optional<std::uint64_t> read_selector(const Node& model, bool asynchronous) {
  const Node section = model["selector"].object();
  const auto sort = sort_of(section, {"default", "random", "fedbuff"});
  if (sort == "default") std::ignore = kwargs_of(section, {});
  if (!sort || sort == "default") return std::nullopt;
  if (sort == "fedbuff" && !asynchronous) section["sort"].complain("it goes only with the optimizer fedbuff");
  const Node kwargs = section["kwargs"].required("say how many it selects").object();
  return kwargs[sort == "random" ? "k" : "c"].required("say how many it selects").whole(1, UINT32_MAX);
}

std::optional<std::uint64_t> read_model(const Node& model, const std::string& root, Json& job,
                                        std::vector<std::string>& notes) {
  for (const char* key : {"dependencies", "registry"}) std::ignore = model[key];
  const Node base = model["baseModel"].object();
  std::ignore = base["version"];
  if (!base["name"].text().value_or("").empty())
    base["name"].complain("fedring has no model registry; clear the name, and give the job a model.init");
  const Node settings = model["hyperparameters"].required("give the rounds").object();
  job["rounds"] = settings["rounds"].required("give their number").whole(1, UINT32_MAX).value_or(1);
  Json role = job["roles"][root];
  read_optimizer(model, settings["aggGoal"], role, job);
  job["roles"][root] = role;

  std::vector<std::string> left;
  for (const Node& each : settings.members(most_keys)) {
    if (each.key() != "rounds" && each.key() != "aggGoal") left.push_back(printable(each.key()));
  }
  settings.ignore_keys();
  if (!left.empty()) notes.push_back("these hyperparameters are now your script's own: " + listing(left));
  return read_selector(model, role.contains("mode"));
}

/// Rewrites an error in the converted job so that it names the Flame file and section that caused it.
std::string traced(const std::string& problem, const fs::path& folder) {
  const std::string text = problem.substr(problem.find(' ') + 1);
  const std::string path = text.substr(0, text.find(' '));
  const auto is_in = [&](const char* key) { return path.find(key) != std::string::npos; };
  const char* place = is_in(".select:")   ? "modelSpec.json: selector"
                      : is_in(".target:") ? "modelSpec.json: hyperparameters.aggGoal"
                      : is_in(".mode:") || is_in(".optimizer.") || is_in(".fedprox.")
                          ? "modelSpec.json: optimizer"
                      : path == "rounds:" ? "modelSpec.json: hyperparameters.rounds"
                                          : "schema.json";
  return fmt::format("{}: fedring cannot express this, as it would be {}", (folder / place).string(), text);
}

job::Job checked(const Json& job, const fs::path& folder) {
  try {
    return job::parse("job", job.dump(2));
  } catch (const InputError& error) {
    std::istringstream lines(error.what());
    std::string problems;
    for (std::string line; std::getline(lines, line);)
      problems += (problems.empty() ? "" : "\n") + traced(line, folder);
    throw InputError(problems);
  }
}

void require_same_tree(const job::Job& job, const Topology& topology, const fs::path& folder) {
  for (const auto& [id, above] : topology.parents) {
    if (job::Tier::above(job, id).realm() == above) continue;
    throw InputError(fmt::format(
        "{}: group {} has the name of an aggregator's group, and does not commit to it; rename one",
        (folder / "schema.json").string(), quote(id.realm)));
  }
}

// Flame selects all workers if there are fewer than `count`. A role's aggregators share one count, so the
// count must suit each of them.
void add_selection(const job::Job& parsed, std::uint64_t count, Json& job) {
  std::vector<job::Tier> tiers = job::Tier::middles(parsed);
  tiers.emplace_back(parsed);
  std::map<std::string, std::set<std::size_t>> sizes;
  for (const job::Tier& tier : tiers) sizes[tier.role().name].insert(tier.committers());
  for (const auto& [role, committers] : sizes) {
    if (*committers.begin() >= count || *committers.rbegin() > count)
      job["roles"][role]["select"] = {{"count", count}};
  }
}

}  // namespace

Imported import_job(const fs::path& folder) {
  const auto document = [&](const char* name) {
    return job::Document((folder / name).string(), job::read_text(folder / name));
  };
  job::Document schema = document("schema.json");
  job::Document data = document("dataSpec.json");
  job::Document model = document("modelSpec.json");

  Imported imported{.notes = {"put your own program in each trainer role's command"}};
  const Topology topology = read_topology(Node(schema).object(), Node(data));
  Json job = job_of(topology, name_for(folder));
  const auto selected = read_model(Node(model).object(), topology.root, job, imported.notes);
  std::string problems;
  for (job::Document* each : {&schema, &data, &model}) {
    try {
      each->throw_problems();
    } catch (const InputError& error) {
      problems += (problems.empty() ? "" : "\n") + std::string(error.what());
    }
  }
  if (!problems.empty()) throw InputError(problems);

  const job::Job parsed = checked(job, folder);
  require_same_tree(parsed, topology, folder);
  if (selected) add_selection(parsed, *selected, job);
  std::ignore = checked(job, folder);
  imported.job = job.dump(2) + '\n';
  return imported;
}

}  // namespace fedring::orchestrator::flame
