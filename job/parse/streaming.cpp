// An uplink's "streaming", and the settings that it does not go with.
#include <fmt/core.h>

#include "job/parse/sections.hpp"

namespace fedring::job {

std::optional<Streaming> parse_streaming(const Node& key) {
  constexpr std::uint64_t most_steps = 1'000'000'000;
  constexpr std::uint64_t most_fragments = 1000;
  const Node node = key.object();
  if (!node) return std::nullopt;
  Streaming streaming;
  node["steps"].required("give the number of steps in a round").read(streaming.steps, 1, most_steps);
  node["fragments"]
      .required("give the number of parts that the model is sent in")
      .read(streaming.fragments, 1, most_fragments);
  node["delay"].read(streaming.delay, 0, most_steps);
  node["mix"].read(streaming.mix, {0, 1, Range::End::included, Range::End::excluded});
  const std::uint64_t between = streaming.steps / streaming.fragments;
  if (between == 0) {
    node["fragments"].complain(fmt::format("expected at most one for each of the {} steps", streaming.steps));
  } else if (streaming.delay >= between) {
    node.complain(fmt::format(
        "one fragment travels at a time, so its delay of {} must be below steps / fragments, which is "
        "{}; lower the delay, or give a round more steps or fewer fragments",
        streaming.delay, between));
  }
  return streaming;
}

void check_streaming(const Node& node, const Job& job) {
  if (!job.streaming) return;
  const auto refuse = [&](bool applies, const char* what, const char* why) {
    if (applies)
      node.complain(fmt::format("streaming does not go with {}, as {}; remove one of them", what, why));
  };
  const AggregatorRole& role = job.aggregator;
  refuse(job.steps.has_value(), "an uplink that syncs gradients", "it sends fragments of the weights");
  refuse(role.asynchronous, "the asynchronous mode", "all sites must send the same fragment together");
  refuse(role.select.has_value(), "select", "a site carries its own weights on from round to round");
  refuse(role.target.has_value(), "a target", "a site that it leaves behind might never catch up");
  refuse(!job.middles.empty(), "middle aggregators", "those pass whole models on");
  refuse(job.privacy.site_dp.has_value(), "site_dp", "that limits the norm of a whole delta");
  refuse(role.rule.kind == Rule::Kind::clip, "the rule clip", "that limits the norm of a whole delta");
  refuse(!role.command.empty(), "a rule in Python", "a fragment may have only a part of a tensor");
  refuse(job.training.proximal_mu.has_value(), "fedprox", "the global weights change during a round");
  refuse(job.training.epochs != 1, "training.epochs", "its steps are the length of a round");
}

}  // namespace fedring::job
