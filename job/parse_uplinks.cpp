#include <fmt/core.h>

#include "diagnostics/wording.hpp"
#include "job/parse_sections.hpp"

namespace fedring::job {
namespace {

constexpr std::uint64_t smallest_slice = 1024;
constexpr std::uint64_t largest_slice = std::uint64_t{1} << 40U;

std::optional<Steps> parse_uplink(const Node& channel, bool waits_for_all) {
  std::ignore = channel["backend"].choice({"tcp"});
  std::ignore = channel["compression"].choice({"none"});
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
  const auto chosen = schedule.choice({"priority", "fifo"});
  if (!waits_for_all && chosen == "priority") {
    schedule.complain(
        "it returns slices early, which needs each step's contributors known in advance, and with backup "
        "workers "
        R"((the aggregator's target) or a deadline_s they are not; write "fifo", or remove those)");
  }
  if (!waits_for_all || chosen == "fifo") steps.schedule = Steps::Schedule::fifo;
  return steps;
}

}  // namespace

void parse_uplinks(const std::vector<Node>& channels, bool waits_for_all, Job& job) {
  for (const Node& channel : channels) {
    const std::optional<Steps> steps = parse_uplink(channel, waits_for_all);
    if (&channel == &channels.front()) {
      job.steps = steps;
    } else if (steps != job.steps) {
      channel.complain(
          fmt::format("it differs from {} in sync, schedule or slice_bytes, which all uplinks share",
                      quote(channels.front().key())));
    }
  }
}

}  // namespace fedring::job
