#include "orchestrator/planning/advice.hpp"

#include <fmt/core.h>

#include <cmath>

#include "diagnostics/wording.hpp"

namespace fedring::orchestrator::planning {
namespace {

/// The longest delay in "Streaming DiLoCo with overlapping communication" that cost almost no loss.
constexpr std::uint64_t longest_published_delay = 10;

/// Rounds down, so that a share which misses `wanted_share` never looks as if it had reached it.
std::string percentage(double share) { return fmt::format("{:.1f}%", std::floor(1000 * share + 1e-9) / 10); }

std::string parameters_text(double parameters) {
  if (parameters >= 1e9) return fmt::format("{:.4g} billion", parameters / 1e9);
  return parameters >= 1e6 ? fmt::format("{:.4g} million", parameters / 1e6)
                           : fmt::format("{:.0f}", parameters);
}

std::string workload_text(const Workload& workload) {
  return fmt::format(
      "model: {} parameters of {:g} bytes, {}\nlink:  {:g} Mbit/s each way, with a round trip of {:g} ms\n"
      "round: {} of {:g} s\n",
      parameters_text(workload.parameters), workload.parameter_bytes,
      byte_size(static_cast<std::uint64_t>(workload.parameters * workload.parameter_bytes)),
      workload.bytes_per_second * 8 / 1e6, 1000 * workload.round_trip_s, counted(workload.steps, "step"),
      workload.step_s);
}

std::string table_of(const Workload& workload) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:<11}  {:>12}  {:>9}  {:>9}  {:>5}\n", cells...);
  };
  std::string table = "Estimated share of time spent training:\n";
  table += row("compression", "plain rounds", "streaming", "fragments", "delay");
  for (const Compression& compression : compressions) {
    const Estimate streamed = best_streaming(workload, compression);
    table += row(compression.name, percentage(plain_rounds(workload, compression).share),
                 percentage(streamed.share), streamed.streaming.value().fragments,
                 streamed.streaming.value().delay);
  }
  return table;
}

std::string setting_text(const Estimate& estimate) {
  std::string keys = fmt::format(R"("compression": "{}")", estimate.compression);
  std::string note;
  if (const auto& streaming = estimate.streaming) {
    keys += fmt::format(R"(, "streaming": {{"steps": {}, "fragments": {}, "delay": {}, "mix": 0.5}})",
                        streaming->steps, streaming->fragments, streaming->delay);
    if (streaming->delay > longest_published_delay) {
      note = fmt::format(
          "Published results used delays of up to about {} steps, so check that the model learns with {}.\n",
          longest_published_delay, streaming->delay);
    }
  }
  return fmt::format("{} with compression {}, at {}. In the job's uplink channel:\n  {{{}}}\n{}",
                     estimate.streaming ? "streaming" : "plain rounds", estimate.compression,
                     percentage(estimate.share), keys, note);
}

std::string longer_rounds_text(const Workload& workload) {
  std::string text =
      fmt::format("No setting reaches {:g}% with {} in a round. With streaming, a round needs:\n",
                  100 * wanted_share, counted(workload.steps, "step"));
  std::optional<Estimate> shortest;
  const auto steps_of = [](const std::optional<Estimate>& each) {
    return each.value().streaming.value().steps;
  };
  for (const Compression& compression : compressions) {
    const std::optional<Estimate> longer = with_longer_rounds(workload, compression);
    text += fmt::format("  {}  {}\n", compression.name,
                        longer ? counted(steps_of(longer), "step") : "over " + counted(most_steps, "step"));
    if (longer && (!shortest || steps_of(longer) < steps_of(shortest))) shortest = longer;
  }
  return shortest ? text + "The shortest of these is " + setting_text(*shortest) : text;
}

}  // namespace

std::string advice(const Workload& workload) {
  const std::optional<Estimate> mildest = mildest_setting(workload);
  const std::string recommendation = mildest ? fmt::format("The mildest setting that reaches {:g}% is {}",
                                                           100 * wanted_share, setting_text(*mildest))
                                             : longer_rounds_text(workload);
  return fmt::format("{}\n{}\n{}", workload_text(workload), table_of(workload), recommendation);
}

}  // namespace fedring::orchestrator::planning
