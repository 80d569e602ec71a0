#include "orchestrator/planning/estimate.hpp"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <tuple>

namespace fedring::orchestrator::planning {
namespace {

constexpr double overhead = 1.1;
constexpr double round_trips = 2;
constexpr double margin = 1.2;
constexpr std::uint64_t usual_fewest_fragments = 4;
constexpr std::uint64_t usual_most_fragments = 8;

/// The time for the whole model's bytes, without round trips.
double sending_s(const Workload& workload, const Compression& compression) {
  const double bytes = workload.parameters * compression.bytes.value_or(workload.parameter_bytes);
  return bytes / workload.bytes_per_second * overhead;
}

double share_of_training(const Workload& workload, double waiting_s) {
  const double training_s = static_cast<double>(workload.steps) * workload.step_s;
  return training_s / (training_s + waiting_s);
}

/// The steps that cover a transfer with the margin.
double wanted_delay(const Workload& workload, double transfer_s) {
  constexpr double rounding_error = 1e-12;  // A whole number of steps must not be rounded up to the next.
  return std::ceil(margin * transfer_s / workload.step_s * (1 - rounding_error));
}

std::uint64_t most_fragments(const Workload& workload, const Compression& compression) {
  const double latency_s = round_trips * workload.round_trip_s;
  // A delay of one step needs two steps for each fragment.
  std::uint64_t most = std::clamp<std::uint64_t>(workload.steps / 2, 1, usual_most_fragments);
  while (most > 1 && sending_s(workload, compression) / static_cast<double>(most) < latency_s) --most;
  return most;
}

}  // namespace

Estimate plain_rounds(const Workload& workload, const Compression& compression) {
  const double transfer_s = sending_s(workload, compression) + round_trips * workload.round_trip_s;
  return {compression.name, std::nullopt, transfer_s, share_of_training(workload, transfer_s)};
}

Estimate streaming_in(const Workload& workload, const Compression& compression, std::uint64_t fragments) {
  assert(fragments >= 1 && fragments <= workload.steps);
  const auto count = static_cast<double>(fragments);
  const double transfer_s = sending_s(workload, compression) / count + round_trips * workload.round_trip_s;
  const std::uint64_t longest_delay = workload.steps / fragments - 1;
  const double delay = std::min(wanted_delay(workload, transfer_s), static_cast<double>(longest_delay));
  const double waiting_s = count * std::max(transfer_s - delay * workload.step_s, 0.0);
  return {compression.name, Streaming{workload.steps, fragments, static_cast<std::uint64_t>(delay)},
          transfer_s, share_of_training(workload, waiting_s)};
}

Estimate best_streaming(const Workload& workload, const Compression& compression) {
  const auto merit = [&](const Estimate& estimate) {
    const auto delay = static_cast<double>(estimate.streaming.value().delay);
    const bool has_margin = delay >= wanted_delay(workload, estimate.transfer_s);
    return std::tuple(estimate.share, has_margin, -delay);
  };
  const std::uint64_t most = most_fragments(workload, compression);
  const std::uint64_t fewest = std::min(most, usual_fewest_fragments);
  Estimate best = streaming_in(workload, compression, fewest);
  for (std::uint64_t fragments = fewest + 1; fragments <= most; ++fragments) {
    const Estimate other = streaming_in(workload, compression, fragments);
    if (merit(other) > merit(best)) best = other;
  }
  return best;
}

std::optional<Estimate> mildest_setting(const Workload& workload) {
  for (const Compression& compression : compressions) {
    for (const Estimate& each :
         {plain_rounds(workload, compression), best_streaming(workload, compression)}) {
      if (each.share >= wanted_share) return each;
    }
  }
  return std::nullopt;
}

// The longest delay is rounded down to whole steps, so the share does not always grow with the round. That
// rules out a bisection.
std::optional<Estimate> with_longer_rounds(Workload workload, const Compression& compression) {
  for (; workload.steps <= most_steps; ++workload.steps) {
    const Estimate estimate = best_streaming(workload, compression);
    if (estimate.share >= wanted_share) return estimate;
  }
  return std::nullopt;
}

}  // namespace fedring::orchestrator::planning
