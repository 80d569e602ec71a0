#include "roles/summary.hpp"

#include <algorithm>
#include <tuple>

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
  if (whole.metrics.size() <= most_metrics) return whole;
  std::vector<std::pair<double, std::string>> heaviest_first;
  for (const auto& [name, value] : whole.metrics) heaviest_first.emplace_back(-weights[name], name);
  std::ranges::sort(heaviest_first);
  for (const auto& [weight, name] : std::span(heaviest_first).subspan(most_metrics))
    whole.metrics.erase(name);
  return whole;
}

std::vector<std::string> leading_names(const Metrics& metrics, std::size_t most) {
  std::vector<std::string> names;
  for (const auto& [name, value] : metrics) names.push_back(name);
  const auto order = [](const std::string& name) {
    return std::tuple(name != "loss", name != "accuracy", std::string_view(name));
  };
  std::ranges::sort(names, {}, order);
  names.resize(std::min(names.size(), most));
  return names;
}

Metrics leading(const Metrics& metrics, std::size_t most) {
  Metrics kept;
  for (const std::string& name : leading_names(metrics, most)) kept[name] = metrics.at(name);
  return kept;
}

std::uint64_t Summary::samples() const {
  std::uint64_t total = 0;
  for (const Share& share : shares) total += share.samples;
  return total;
}

}  // namespace fedring::roles
