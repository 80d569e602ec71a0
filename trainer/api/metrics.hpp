// Metrics of the joined test data of all sites. This header is public.
//
// A mean of the sites' AUCs is not the AUC of their joined data. So a trainer gives counts, which the
// aggregator adds up before it works the metric out. Scores are counted in bins, and are not kept.
#pragma once

#include <cstdint>
#include <map>
#include <span>

namespace fedring {

namespace trainer {
class RoundReport;
}

/// The functions throw InputError if their arguments differ in length, or if a class is out of range.
class PooledMetric {
 public:
  using Scores = std::span<const double>;
  using Classes = std::span<const std::int64_t>;

  // Labels are 0 or 1. Scores are probabilities, logits, or anything else that is higher for class 1.
  static PooledMetric auc(Scores scores, Classes labels);
  static PooledMetric average_precision(Scores scores, Classes labels);

  /// The F1 of class 1, where classes are 0 or 1.
  static PooledMetric f1(Classes predicted, Classes labels);
  /// The mean F1 of the classes that occur, of up to 65,536.
  static PooledMetric macro_f1(Classes predicted, Classes labels);
  /// For up to 128 classes. Under NAME, it gives the matrix, NAME.accuracy and the macro F1 as NAME.f1.
  static PooledMetric confusion_matrix(Classes predicted, Classes labels);

  /// Adds the counts of another batch, which must be of the same metric.
  PooledMetric& operator+=(const PooledMetric& other);

 private:
  friend class trainer::RoundReport;

  explicit PooledMetric(std::uint8_t kind) : kind_(kind) {}
  static PooledMetric of_scores(std::uint8_t kind, Scores scores, Classes labels);
  static PooledMetric of_classes(std::uint8_t kind, Classes predicted, Classes labels, std::uint64_t classes);

  std::uint8_t kind_;
  std::map<std::uint64_t, std::uint64_t> cells_;
  bool has_nan_ = false;
};

}  // namespace fedring
