#include "roles/protocol/summary.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace fedring::roles {

std::uint64_t Measurement::samples_of(const std::string& metric) const {
  return metric_samples && metric_samples->contains(metric) ? std::min(metric_samples->at(metric), samples)
                                                            : samples;
}

void Measurement::set(const std::string& metric, double value, std::uint64_t covered) {
  metrics[metric] = value;
  if (covered < samples) (metric_samples ? *metric_samples : metric_samples.emplace())[metric] = covered;
}

MetricSamples Measurement::samples_of_each() const {
  MetricSamples::value_type each;
  for (const auto& [name, value] : metrics) each[name] = samples_of(name);
  return each;
}

Measurement combine(std::span<const Measurement> parts) {
  Measurement whole;
  std::map<std::string, std::uint64_t> covered;
  for (const Measurement& part : parts) {
    whole.samples += part.samples;
    for (const auto& [name, value] : part.metrics) covered[name] += part.samples_of(name);
  }
  std::vector<std::pair<std::string, std::uint64_t>> widest_first(covered.begin(), covered.end());
  std::ranges::sort(widest_first, [](const auto& a, const auto& b) {
    return std::tie(b.second, a.first) < std::tie(a.second, b.first);
  });
  for (const auto& [name, samples] : widest_first) {
    if (samples == 0 || whole.metrics.size() == most_metrics) break;
    double mean = 0;
    for (const Measurement& part : parts) {
      if (const auto own = part.metrics.find(name); own != part.metrics.end())
        mean += own->second * (static_cast<double>(part.samples_of(name)) / static_cast<double>(samples));
    }
    whole.set(name, mean, samples);
  }
  return whole;
}

Measurement Evaluation::with_pooled_values() const {
  Measurement all = *this;
  for (const auto& [key, counts] : pooled) {
    for (const auto& [name, value] : counts.values(key)) {
      all.metrics.erase(name);
      if (all.metric_samples) all.metric_samples->erase(name);
      if (std::isfinite(value) && all.metrics.size() < most_metrics) all.set(name, value, counts.total());
    }
  }
  return all;
}

Evaluation combine(std::span<const Evaluation> parts) {
  Evaluation whole{combine(std::vector<Measurement>(parts.begin(), parts.end()))};
  std::map<std::string, Counts::Cells> cells;
  for (const Evaluation& part : parts) {
    whole.was_run = whole.was_run || part.was_run;
    if (part.samples == 0) continue;
    whole.trainers.insert(whole.trainers.end(), part.trainers.begin(), part.trainers.end());
    for (const std::string& name : part.undefined) {
      if (whole.undefined.size() < most_metrics && std::ranges::count(whole.undefined, name) == 0)
        whole.undefined.push_back(name);
    }
    for (const auto& [name, counts] : part.pooled) {
      if (whole.pooled.size() == most_metrics && !whole.pooled.contains(name)) continue;
      if (whole.pooled.try_emplace(name, counts).first->second.kind != counts.kind) continue;
      for (const auto& [cell, count] : counts.cells()) cells[name][cell] += count;
    }
  }
  for (auto& [name, counts] : whole.pooled) counts = Counts::of(counts.kind, cells[name]);
  limit_cells(whole.pooled);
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

void Summary::set_metrics(Measurement training) {
  metrics = std::move(training.metrics);
  metric_samples = std::move(training.metric_samples);
}

}  // namespace fedring::roles
