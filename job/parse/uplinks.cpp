#include <fmt/core.h>

#include "diagnostics/wording.hpp"
#include "job/parse/sections.hpp"

namespace fedring::job {
namespace {

constexpr std::uint64_t smallest_slice = 1024;
constexpr std::uint64_t largest_slice = std::uint64_t{1} << 40U;

Compression parse_compression(const Node& node) {
  const auto name = node.choice({"none", "bf16", "int8", "int4", "topk"});
  if (name == "int4") return Compression::int4;
  if (name == "topk") return Compression::topk;
  return name == "int8" ? Compression::int8 : name == "bf16" ? Compression::bf16 : Compression::none;
}

std::optional<Steps> parse_steps(const Node& channel, bool waits_for_all) {
  const Node schedule = channel["schedule"];
  const Node slice_bytes = channel["slice_bytes"];
  if (channel["sync"].choice({"weights", "gradients"}) != "gradients") {
    for (const Node& key : {schedule, slice_bytes}) {
      if (key) key.complain("it has no effect unless the uplink syncs gradients; remove it");
    }
    return std::nullopt;
  }

  Steps steps{.waits_for_all = waits_for_all};
  slice_bytes.read(steps.slice_bytes, smallest_slice, largest_slice);
  const auto chosen = schedule.choice({"auto", "priority", "fifo"});
  if (!waits_for_all && chosen == "priority") {
    schedule.complain(
        "it returns slices early, which needs each step's contributors known in advance, and with backup "
        R"(workers (the aggregator's target) or a deadline_s they are not; write "fifo", or remove those)");
  }
  if (chosen == "priority") steps.schedule = Steps::Schedule::priority;
  if (!waits_for_all || chosen == "fifo") steps.schedule = Steps::Schedule::fifo;
  return steps;
}

}  // namespace

void parse_uplinks(const std::vector<Node>& channels, bool waits_for_all, Job& job) {
  for (const Node& channel : channels) {
    const Compression compression = parse_compression(channel["compression"]);
    const std::optional<Steps> steps = parse_steps(channel, waits_for_all);
    const std::optional<Streaming> streaming = parse_streaming(channel["streaming"]);
    if (steps && compression != Compression::none)
      channel["compression"].complain("only rounds of weights are compressed; remove it, or sync weights");
    if (&channel == &channels.front()) {
      job.steps = steps;
      job.streaming = streaming;
      job.compression = compression;
    } else if (steps != job.steps || streaming != job.streaming || compression != job.compression) {
      channel.complain(
          fmt::format("it differs from {} in sync, compression, streaming, schedule or slice_bytes, which "
                      "all uplinks share",
                      quote(channels.front().key())));
    }
  }
}

}  // namespace fedring::job
