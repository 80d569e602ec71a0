// "privacy", and the settings that would break its guarantees.
#include <fmt/core.h>

#include "diagnostics/wording.hpp"
#include "job/accountant.hpp"
#include "job/parse/sections.hpp"

namespace fedring::job {
namespace {

std::optional<std::uint32_t> parse_threshold(const Node& node, std::size_t sites) {
  std::optional<std::uint32_t> chosen;
  if (node.is(Value::Kind::object)) {
    chosen = node["threshold"].whole(least_threshold, most_secure_sites);
  } else {
    bool is_wanted = false;
    node.read(is_wanted);
    if (!is_wanted) return std::nullopt;
  }
  if (sites < least_threshold || sites > most_secure_sites) {
    node.complain(fmt::format("it hides a site among {} to {} sites, and the job has {}", least_threshold,
                              most_secure_sites, counted(sites, "realm")));
  } else if (chosen && (*chosen > sites || *chosen <= sites / 2)) {
    node["threshold"].complain(
        fmt::format("expected over half of the job's {} realms, so that the hub cannot play two groups of "
                    "sites off against each other, "
                    "and at most all of them",
                    sites));
  }
  return chosen.value_or(std::max(least_threshold, static_cast<std::uint32_t>(2 * sites / 3 + 1)));
}

SiteDp parse_site_dp(const Node& node) {
  constexpr double largest = 1e12;
  constexpr double least = 1e-12;
  SiteDp dp;
  node["clip"].required("give the largest L2 norm of a site's delta").read(dp.clip, {least, largest});
  node["noise"].required("give the noise's deviation as a multiple of clip").read(dp.noise, {least, largest});
  node["delta"].read(dp.delta, {0, 1, Range::End::excluded, Range::End::excluded});
  dp.max_epsilon = node["max_epsilon"].number({0, largest, Range::End::excluded});
  if (affordable_rounds(dp, 1) == 0) {
    node["max_epsilon"].complain(fmt::format("one round spends {:.4g} already; raise it, or raise the noise",
                                             Spending{}.plus(dp, 1).epsilon(dp.delta)));
  }
  return dp;
}

void check_rounds(const Node& privacy, const Job& job) {
  const auto refuse = [&](bool applies, const char* what, const char* why) {
    if (applies)
      privacy.complain(fmt::format("it does not go with {}, as {}; remove one of them", what, why));
  };
  const AggregatorRole& role = job.aggregator;
  refuse(role.asynchronous, "the asynchronous mode", "all of a sum's deltas must be from one model");
  refuse(!job.middles.empty(), "middle aggregators", "each of them would see the sum of only a few sites");
  refuse(job.steps.has_value(), "an uplink that syncs gradients", "it protects rounds of weights");
  refuse(job.compression != Compression::none, "compression",
         "encoded deltas can be neither masked nor clipped");
  refuse(role.rule.kind != Rule::Kind::mean || !role.command.empty(), "another rule than the mean",
         "such a rule looks at each site's delta");
}

void fit_secure_aggregation(const Node& node, std::uint32_t threshold, Job& job) {
  AggregatorRole& role = job.aggregator;
  const std::size_t sites = job.realms().size();
  for (const auto& [key, commits] :
       {std::pair<const char*, std::size_t>("quorum", role.quorum.value_or(threshold)),
        {"target", role.target.value_or(threshold)},
        {"select", role.select ? role.select->of(sites) : threshold}}) {
    if (commits < threshold)
      node[key].complain(fmt::format("secure aggregation needs {} sites in a round, and this allows {}",
                                     threshold, commits));
  }
  role.quorum = role.quorum.value_or(threshold);
}

void fit_site_dp(const Node& node, AggregatorRole& role) {
  if (role.best)
    node["best"].complain(
        "the sites' evaluations have no noise, so choosing a model by them would not be private; remove it");
  if (node["outlier_margin"])
    node["outlier_margin"].complain("it has no effect, as site_dp clips every delta; remove it");
  role.outlier_margin = 0;
}

}  // namespace

void parse_privacy(const Node& privacy, const Node& aggregator, Job& job) {
  job.privacy.threshold = parse_threshold(privacy["secure_aggregation"], job.realms().size());
  if (const Node site_dp = privacy["site_dp"].object()) job.privacy.site_dp = parse_site_dp(site_dp);
  if (!job.privacy.is_on()) return;
  check_rounds(privacy, job);
  for (TrainerRole& role : job.trainers)
    role.ring = role.ring.value_or(Sync::weights);  // A site commits as one.
  if (job.privacy.threshold) fit_secure_aggregation(aggregator, *job.privacy.threshold, job);
  if (job.privacy.site_dp) fit_site_dp(aggregator, job.aggregator);
}

}  // namespace fedring::job
