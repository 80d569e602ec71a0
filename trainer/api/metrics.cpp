#include "trainer/api/metrics.hpp"

#include <fmt/core.h>

#include <cmath>

#include "diagnostics/error.hpp"
#include "roles/protocol/pooled.hpp"

namespace fedring {
namespace {

using roles::Counts;

constexpr std::uint8_t number_of(Counts::Kind kind) { return static_cast<std::uint8_t>(kind); }

void require_one_label_each(std::size_t predictions, std::size_t labels) {
  if (predictions == labels) return;
  throw InputError(fmt::format("a metric has {} predictions and {} labels; expected one of each for a sample",
                               predictions, labels));
}

std::uint64_t checked_class(std::int64_t number, std::uint64_t classes) {
  if (number >= 0 && static_cast<std::uint64_t>(number) < classes) return number;
  throw InputError(
      fmt::format("a metric has the class {}, and takes classes from 0 to {}", number, classes - 1));
}

}  // namespace

PooledMetric PooledMetric::of_scores(std::uint8_t kind, Scores scores, Classes labels) {
  require_one_label_each(scores.size(), labels.size());
  PooledMetric metric(kind);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    const bool is_positive = checked_class(labels[i], 2) == 1;
    if (std::isnan(scores[i])) {
      metric.has_nan_ = true;
    } else {
      ++metric.cells_[Counts::cell_of_score(scores[i], is_positive)];
    }
  }
  return metric;
}

PooledMetric PooledMetric::of_classes(std::uint8_t kind, Classes predicted, Classes labels,
                                      std::uint64_t classes) {
  require_one_label_each(predicted.size(), labels.size());
  PooledMetric metric(kind);
  for (std::size_t i = 0; i < labels.size(); ++i)
    ++metric.cells_[Counts::cell_of_classes(checked_class(labels[i], classes),
                                            checked_class(predicted[i], classes))];
  return metric;
}

PooledMetric PooledMetric::auc(Scores scores, Classes labels) {
  return of_scores(number_of(Counts::Kind::auc), scores, labels);
}

PooledMetric PooledMetric::average_precision(Scores scores, Classes labels) {
  return of_scores(number_of(Counts::Kind::average_precision), scores, labels);
}

PooledMetric PooledMetric::f1(Classes predicted, Classes labels) {
  return of_classes(number_of(Counts::Kind::f1), predicted, labels, 2);
}

PooledMetric PooledMetric::macro_f1(Classes predicted, Classes labels) {
  return of_classes(number_of(Counts::Kind::macro_f1), predicted, labels, roles::most_classes);
}

PooledMetric PooledMetric::confusion_matrix(Classes predicted, Classes labels) {
  return of_classes(number_of(Counts::Kind::confusion_matrix), predicted, labels,
                    roles::most_classes_in_a_matrix);
}

PooledMetric& PooledMetric::operator+=(const PooledMetric& other) {
  if (other.kind_ != kind_) throw InputError("only the counts of one kind of metric can be added");
  for (const auto& [cell, count] : other.cells_) cells_[cell] += count;
  // A sum over many batches must not grow with its samples.
  const bool is_of_scores = Counts{static_cast<Counts::Kind>(kind_)}.is_of_scores();
  if (is_of_scores && cells_.size() > 2 * roles::most_cells) cells_ = Counts::binned(cells_);
  has_nan_ = has_nan_ || other.has_nan_;
  return *this;
}

}  // namespace fedring
