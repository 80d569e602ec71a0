#include <fmt/core.h>

#include "diagnostics/wording.hpp"
#include "job/parse/sections.hpp"

namespace fedring::job {
namespace {

constexpr std::uint64_t highest_staleness = 1'000'000;
constexpr std::uint32_t most_checkpoints = 1000;
constexpr double widest_margin = 1e12;
constexpr std::uint64_t most_staging_bytes = std::uint64_t{1} << 50U;

Selector parse_selector(const Node& node) {
  Selector selector{node["count"].whole(1, most_trainers)};
  node["fraction"].read(selector.fraction, {0, 1, Range::End::excluded});
  if (static_cast<bool>(node["count"]) == static_cast<bool>(node["fraction"]))
    node.complain(R"(give either a "count" or a "fraction" of the committers)");
  return selector;
}

Rule parse_rule(const Node& node) {
  const std::vector<std::string> names{"mean", "median", "trimmed_mean", "clip"};
  const auto name = node["name"].required("name the rule").choice(names);
  if (!name) node.ignore_keys();
  Rule rule{static_cast<Rule::Kind>(std::ranges::find(names, name.value_or("mean")) - names.begin())};
  if (rule.kind == Rule::Kind::trimmed_mean)
    node["fraction"].read(rule.fraction, {0, 0.5, Range::End::excluded, Range::End::excluded});
  if (rule.kind == Rule::Kind::clip)
    rule.norm = node["norm"].number({0, widest_margin, Range::End::excluded});
  return rule;
}

void check_rule(const Node& node, const Tier& tier) {
  const AggregatorRole& role = tier.role();
  const bool is_own = !role.command.empty();
  if (role.rule.kind == Rule::Kind::mean && !is_own) return;
  const Node key = node[is_own ? "command" : "rule"];
  if (role.asynchronous)
    key.complain("the asynchronous mode weighs commits by their staleness; remove one of them");
  if (tier.job().steps && (is_own || role.rule.kind == Rule::Kind::clip))
    key.complain(
        "it needs whole commits, and a step is aggregated while its gradients arrive; sync weights on the "
        "uplink");
  if (is_own && node["rule"]) key.complain("the program brings its own rule; remove one of them");
  if (is_own && (role.shards > 1 || !tier.is_root()))
    key.complain("the program's rule gets whole tensors, so it is for a root aggregator with one shard");
  const std::size_t commits =
      role.target.value_or(role.select ? role.select->of(tier.committers()) : tier.committers());
  if (role.rule.kind == Rule::Kind::trimmed_mean && role.rule.trimmed_of(commits) == 0) {
    key.complain(
        fmt::format("a fraction of {:g} of {} is none, so nothing would be trimmed; raise the fraction, or "
                    "take the median",
                    role.rule.fraction, counted(commits, "commit")));
  }
}

void parse_mode(const Node& node, AggregatorRole& role) {
  role.asynchronous = node["mode"].choice({"sync", "async"}) == "async";
  const Node bound = node["max_staleness"];
  bound.read(role.max_staleness, 0, highest_staleness);
  if (bound && !(role.asynchronous && node["target"]))
    bound.complain(R"(it has no effect without "mode": "async" and a target; remove it)");
  if (role.asynchronous && role.deadline)
    node["deadline_s"].complain(
        "it has no effect in the asynchronous mode, where no commit is late; remove it");
}

void parse_middle(const Node& node, AggregatorRole& role) {
  for (const Node& realm : node["realms"].members(most_realms)) {
    if (const auto fault = fault_in_realm(realm.key())) realm.complain(*fault);
    std::ignore = realm.whole(1, 1);
    if (!realm.key().empty()) role.realms.insert(realm.key());
  }
  const auto* plain = std::get_if<FedAvg>(&role.optimizer);
  if (plain == nullptr || plain->lr != 1)
    node["optimizer"].complain(
        "a middle aggregator passes on the plain mean; give the optimizer to the root");
  if (role.shards > 1)
    node["shards"].complain("a middle aggregator is one process; only the root has shards");
  if (node["keep_checkpoints"])
    node["keep_checkpoints"].complain("a middle aggregator has no checkpoints; give this to the root");
  if (role.best) node["best"].complain("a middle aggregator keeps no model; give this to the root");
}

void check_counts(const Node& node, const Tier& tier) {
  const AggregatorRole& role = tier.role();
  const std::size_t committers = std::max<std::size_t>(tier.committers(), 1);
  const std::size_t selected = role.select ? role.select->of(committers) : committers;
  for (const auto& [key, commits] : {std::pair<const char*, std::size_t>("quorum", role.quorum.value_or(1)),
                                     {"target", role.target.value_or(1)},
                                     {"select", selected}}) {
    if (commits > committers) {
      node[key].complain(fmt::format("no round can have {} commits, as {} has {}", commits,
                                     tier.job().middles.empty() ? "the job" : tier.name(),
                                     counted(committers, "committer")));
    } else if (commits > selected) {
      node[key].complain(fmt::format("no round can have {} commits, as select takes {}", commits,
                                     counted(selected, "committer")));
    }
  }
}

void check_steps(const Node& node, const AggregatorRole& role) {
  const auto refuse = [&](const char* key, const char* hint) {
    if (node[key])
      node[key].complain(fmt::format("it has no effect while the uplink syncs gradients{}", hint));
  };
  refuse("select", ", as every worker is in every step; for backup workers, set target");
  refuse("optimizer", ", as the aggregator applies training.optimizer; remove it");
  refuse("staging_bytes", ", as no step waits on disk; remove it");
  if (role.asynchronous)
    node["mode"].complain("steps are synchronous; remove it, or sync weights on the uplink");
}

}  // namespace

AggregatorRole parse_aggregator(const Node& node) {
  AggregatorRole role{.name = node.key()};
  node["join_wait_s"].read_seconds(role.join_wait, {0, longest_wait_s});
  role.quorum = node["quorum"].whole(1, most_trainers);
  role.target = node["target"].whole(1, most_trainers);
  if (role.target && role.quorum && *role.target < *role.quorum)
    node["target"].complain(
        fmt::format("no round can close with fewer commits than the quorum of {}", *role.quorum));
  if (node["deadline_s"]) node["deadline_s"].read_seconds(role.deadline.emplace(), {0.01, longest_wait_s});
  node["outlier_margin"].read(role.outlier_margin, {0, widest_margin});
  if (role.outlier_margin > 0 && role.outlier_margin <= 1)
    node["outlier_margin"].complain(
        "it would leave out ordinary commits; give a number above 1, or 0 for no check");
  node["shards"].read(role.shards, 1, most_shards);
  node["keep_checkpoints"].read(role.keep_checkpoints, 1, most_checkpoints);
  node["staging_bytes"].read(role.staging_bytes, 0, most_staging_bytes);
  parse_mode(node, role);
  role.optimizer = parse_optimizer<ServerOptimizer>(node["optimizer"].object());
  if (const Node select = node["select"].object()) role.select = parse_selector(select);
  if (const Node best = node["best"].object()) role.best = parse_best(best);
  if (const Node rule = node["rule"].object()) role.rule = parse_rule(rule);
  role.command = node["command"].command();
  if (node["realms"]) parse_middle(node, role);
  return role;
}

void check_aggregator(const Node& node, const Tier& tier) {
  const Job& job = tier.job();
  check_counts(node, tier);
  if (!tier.is_root() && tier.realms().empty()) {
    node["realms"].complain(
        fmt::format("{0} has no effect, as no trainer's realm is {0} or nested in it", quote(tier.realm())));
  }
  if (!tier.is_root() && tier.realm() != *tier.role().realms.begin())
    return;  // The remaining problems are reported once for each role.
  check_rule(node, tier);
  if (tier.role().asynchronous && !job.middles.empty())
    node["mode"].complain(
        "the asynchronous mode is for jobs with one tier; remove it, or the middle aggregators");
  if (job.steps && !tier.is_root())
    node.complain(
        "steps are for jobs with one tier; remove the middle aggregators, or sync weights on the uplinks");
  if (job.steps && tier.is_root()) check_steps(node, tier.role());
}

// Among equally fast rings, a commit is about as many rounds behind as it takes all of them to commit.
std::uint64_t usual_staleness(const Tier& root) {
  constexpr std::uint64_t tolerated_slowness = 10;
  const std::uint64_t target = root.role().target.value_or(most_trainers);
  return tolerated_slowness * ((root.committers() + target - 1) / target);
}

}  // namespace fedring::job
