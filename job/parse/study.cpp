// The keys with which a hub runs a study: "params", "best", a job of no rounds, and the roles' programs.
#include <fmt/format.h>

#include <algorithm>

#include "diagnostics/wording.hpp"
#include "job/parse/sections.hpp"

namespace fedring::job {
namespace {

constexpr std::size_t most_bytes_of_params = std::size_t{64} << 10U;
constexpr std::uint64_t most_patience = 1'000'000'000;

/// The metrics that the job's evaluations have, if all trainers are the built-in one.
std::optional<std::vector<std::string>> built_in_metrics(const Job& job) {
  if (job.trainers.empty() || !std::ranges::all_of(job.trainers, &TrainerRole::is_built_in))
    return std::nullopt;
  if (!std::holds_alternative<Mlp>(job.model) || !job.data || !job.data->test)
    return std::vector<std::string>{};
  return std::vector<std::string>{"accuracy", "loss"};
}

constexpr const char* nothing_evaluates = "nothing evaluates the model; that takes the mlp with data.test";

bool leaves_sites_out(const Tier& tier) {
  const AggregatorRole& role = tier.role();
  const std::size_t all = tier.committers();
  return role.asynchronous || role.target.value_or(all) < all || (role.select && role.select->of(all) < all);
}

void check_best(const Node& root, const Job& job) {
  const std::vector<Node> roles = root["roles"].members(most_roles);
  const Node best = (*std::ranges::find(roles, job.aggregator.name, &Node::key))["best"];
  if (leaves_sites_out(Tier(job)) || std::ranges::any_of(Tier::middles(job), leaves_sites_out)) {
    best.complain(
        "it compares evaluations by the same sites, and with select, a target or the asynchronous mode each "
        "round has other sites; remove one of them");
  }
  if (!job.steps && job.checkpoint_every > 1)
    best.complain("it takes each evaluated model from that model's checkpoint; remove checkpoint_every");
  const auto metrics = built_in_metrics(job);
  const std::string& metric = job.aggregator.best.value().metric;
  if (!metrics || std::ranges::count(*metrics, metric) > 0) return;
  best["metric"].complain(metrics->empty() ? nothing_evaluates
                                           : fmt::format("the built-in model has no metric {}; {}",
                                                         quote(metric), suggestion(metric, *metrics)));
}

void check_no_rounds(const Node& rounds, const Job& job) {
  if (!job.init) rounds.complain("a job of 0 rounds only evaluates a model; name that model in model.init");
  if (const auto metrics = built_in_metrics(job); metrics && metrics->empty())
    rounds.complain(nothing_evaluates);
}

// The aggregator's copy decides the rounds and reads model.init, so a site's copy needs neither.
void prepare_for_sites(const Node& root, Job& job) {
  const auto refuse = [](const Node& node) {
    if (node) node.complain("it has no effect, as each site's program brings its own; remove it");
  };
  refuse(root["data"]);
  refuse(root["model"]["name"]);
  if (!job.aggregator.command.empty())
    root["roles"].complain(
        "the job's file goes to the sites' agents, which take no command; remove the aggregator's");
  if (job.training_for_scripts != "{}")
    root["training"].complain(
        "a site's policy checks what its program is given; put these settings into params");
  const std::string rest = root.json({"$schema", "broker", "model", "rounds"});
  job.text_for_sites =
      fmt::format(R"({{"rounds":{},{})", std::max<std::uint64_t>(job.rounds, 1), rest.substr(1));
}

}  // namespace

BestRule parse_best(const Node& node) {
  const Node metric = node["metric"].required("name one of the metrics that the trainers evaluate");
  const std::optional<std::string> name = metric.text();
  if (name == "") metric.complain("a name cannot be empty");
  return {name.value_or(""), node["goal"].required(R"(write "min" or "max")").choice({"min", "max"}) == "max",
          node["patience"].whole(1, most_patience)};
}

void parse_study(const Node& root, Job& job) {
  if (const Node params = root["params"].object()) {
    job.params = params.json();
    if (job.params.size() > most_bytes_of_params)
      params.complain(fmt::format("it has {} bytes without its spaces, and the limit is {}",
                                  job.params.size(), most_bytes_of_params));
  }
  if (job.aggregator.best) check_best(root, job);
  if (job.rounds == 0) check_no_rounds(root["rounds"], job);
  if (job.has_programs()) prepare_for_sites(root, job);
}

}  // namespace fedring::job
