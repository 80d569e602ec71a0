#include "roles/summary.hpp"

namespace fedring::roles {

Measurement combine(std::span<const Measurement> parts) {
  Measurement whole;
  std::map<std::string, double> weights;
  for (const Measurement& part : parts) {
    whole.samples += part.samples;
    for (const auto& [name, value] : part.metrics) weights[name] += static_cast<double>(part.samples);
  }
  for (const Measurement& part : parts) {
    if (part.samples == 0) continue;
    for (const auto& [name, value] : part.metrics) {
      whole.metrics[name] += value * (static_cast<double>(part.samples) / weights[name]);
    }
  }
  return whole;
}

std::uint64_t Summary::samples() const {
  std::uint64_t total = 0;
  for (const Share& share : shares) total += share.samples;
  return total;
}

}  // namespace fedring::roles
