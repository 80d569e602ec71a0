#include "trainer/api/round_report.hpp"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::trainer {
namespace {

using roles::longest_metric_name;
using roles::most_metrics;
using roles::most_samples;

void require_room_for(const std::string& name, const auto& metrics) {
  if (name.size() <= longest_metric_name && (metrics.size() < most_metrics || metrics.contains(name))) return;
  throw InputError(fmt::format("metric {} is past the limit of {} metrics with names of {} bytes",
                               quote(name), most_metrics, longest_metric_name));
}

std::uint64_t sum_of(std::uint64_t samples, std::uint64_t more) {
  if (more <= most_samples - samples) return samples + more;
  throw InputError(fmt::format("{} more samples pass the limit of {} in a round", more, most_samples));
}

}  // namespace

void MetricMean::add(double value, std::uint64_t seen) {
  if (!group_) reports_ahead_ = seen == 0;
  if (group_ && seen > group_->seen) close_group(seen);
  Group& group = group_ ? *group_ : group_.emplace(Group{seen});
  ++group.values;
  all_finite_ = all_finite_ && std::isfinite(value);
  if (std::isfinite(value)) group.mean = std::lerp(group.mean, value, 1 / ++group.finite_values);
}

void MetricMean::close_group(std::uint64_t seen_next) {
  const Group group = std::exchange(group_, std::nullopt).value();
  const std::uint64_t samples = reports_ahead_ ? seen_next - group.seen : group.seen - seen_before_;
  seen_before_ = group.seen;
  const double weight = static_cast<double>(samples) * group.finite_values / group.values;
  if (weight == 0) return;
  covered_ += weight;
  mean_ = std::lerp(mean_, group.mean, weight / covered_);
}

void MetricMean::finish(std::uint64_t samples) {
  if (group_) close_group(std::max(samples, group_->seen));
}

std::uint64_t MetricMean::covered() const { return static_cast<std::uint64_t>(std::ceil(covered_)); }

std::uint64_t RoundReport::samples_with(std::uint64_t more) const { return sum_of(samples(), more); }

void RoundReport::add_metric(const std::string& name, double value, std::uint64_t seen) {
  require_room_for(name, metrics_);
  metrics_[name].add(value, seen);
}

void RoundReport::set_evaluation(const Evaluation& evaluation) {
  roles::Evaluation& own = report_.evaluation = {{sum_of(0, evaluation.samples)}};
  own.was_run = true;
  own.trainers = {id_};
  std::set<std::string> names;
  std::vector<std::string> not_finite;
  const auto add_name = [&](const std::string& name, bool is_defined) {
    require_room_for(name, names);
    if (!names.insert(name).second)
      throw InputError(fmt::format("the evaluation has two metrics {}", quote(name)));
    if (!is_defined) own.undefined.push_back(name);
    if (!is_defined && evaluation.samples > 0) not_finite.push_back(quote(name));
  };
  for (const auto& [name, value] : evaluation.metrics) {
    add_name(name, std::isfinite(value));
    if (std::isfinite(value)) own.metrics[name] = value;
  }
  for (const auto& [key, metric] : evaluation.pooled) {
    auto counts = roles::Counts::of(static_cast<roles::Counts::Kind>(metric.kind_), metric.cells_);
    if (counts.is_of_scores()) counts = roles::Counts::of(counts.kind, roles::Counts::binned(metric.cells_));
    for (const auto& [name, value] : counts.values(key)) add_name(name, !metric.has_nan_);
    if (!metric.has_nan_) own.pooled[key] = std::move(counts);
  }
  if (!limit_cells(own.pooled)) {
    throw InputError(fmt::format(
        "the evaluation's pooled metrics have over {} counts that are not 0; give fewer", roles::most_cells));
  }
  warn_of_nan("its evaluation gave", not_finite);
}

void RoundReport::warn(const std::string& text) {
  const std::string line = printable(text);
  const std::string shortened(clipped(line, roles::longest_warning));
  if (warnings_.insert(shortened).second && !last_warnings_.contains(shortened))
    log::warning("{}: {}", id_.text(), line);
}

void RoundReport::warn_of_nan(const char* source, const std::vector<std::string>& metrics) {
  if (metrics.empty()) return;
  warn(fmt::format("{} NaN or Inf for metric {}; the mean leaves those samples out", source,
                   listing(metrics, 4)));
}

void RoundReport::discard(const std::string& cause) {
  set_samples(0);
  warn(cause);
  is_discarded_ = true;
}

roles::Report RoundReport::take(bool is_wanted) {
  std::vector<std::string> not_finite;
  for (auto& [name, metric] : metrics_) {
    metric.finish(samples());
    if (metric.covered() > 0) report_.training.set(name, metric.mean(), metric.covered());
    if (!metric.all_finite() && samples() > 0) not_finite.push_back(quote(name));
  }
  warn_of_nan("it reported", not_finite);
  for (const std::string& text : warnings_) {
    if (!last_warnings_.contains(text) && report_.warnings.size() < roles::most_warnings)
      report_.warnings.push_back(text);
  }
  if (is_wanted) last_warnings_ = std::exchange(warnings_, {});
  report_.finishes = finishes_;
  return std::exchange(report_, {});
}

void RoundReport::clear() {
  report_ = {};
  is_discarded_ = false;
  metrics_.clear();
}

}  // namespace fedring::trainer
