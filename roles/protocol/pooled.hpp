// Pooled metrics. A site turns its predictions into counts, the counts of all sites are added, and the metric
// is worked out from the sums. So the result is that of the joined data, which a mean of the sites' results
// is not.
//
// For a metric of scores, all sites share one set of *bins*, in the order of the scores. A score in a bin
// ties with the bin's other scores. For a metric of classes, the counts are those of a confusion matrix.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace fedring::roles {

/// Of all the pooled metrics in one evaluation, so that the states of a ring's members fit in one message.
inline constexpr std::size_t most_cells = std::size_t{1} << 16U;
inline constexpr std::uint64_t most_classes = std::uint64_t{1} << 16U;
inline constexpr std::uint64_t most_classes_in_a_matrix = 128;
/// Under secure aggregation, where each takes `Counts::dense_size` words.
inline constexpr std::size_t most_masked_metrics = 8;

/// By the true class, and then by the predicted one.
using ConfusionMatrix = std::vector<std::vector<std::uint64_t>>;

struct Counts {
  enum class Kind : std::uint8_t { auc, average_precision, f1, macro_f1, confusion_matrix };
  using Cells = std::map<std::uint64_t, std::uint64_t>;

  /// `score` may be any number but NaN. The cell is about as fine as a float, and must not leave the site.
  static std::uint64_t cell_of_score(double score, bool is_positive);
  /// Joins the cells of scores into bins, which are 1/1024 wide in the logit of a score between 0 and 1, and
  /// at most that wide for the next 750 units. A bin is halved for as long as it holds over 1/256 of the
  /// cells.
  static Cells binned(const Cells& scores);
  static std::uint64_t cell_of_classes(std::uint64_t label, std::uint64_t predicted) {
    return label * most_classes + predicted;
  }
  static Counts of(Kind kind, const Cells& cells);

  // Masked counts cannot leave their empty cells out, so they have fewer cells, which are the same at all
  // sites. Bins are 1/48 wide near a logit of 0, and 1/200 of the logit far from it. There are up to 128
  // classes.
  static constexpr std::size_t dense_size = most_classes_in_a_matrix * most_classes_in_a_matrix;
  /// Empty if a class is too high.
  [[nodiscard]] std::vector<std::uint64_t> dense() const;
  static Counts of_dense(Kind kind, std::span<const std::uint64_t> dense);

  [[nodiscard]] bool is_of_scores() const { return kind == Kind::auc || kind == Kind::average_precision; }
  /// For a metric of scores: the same counts, with each `width` bins joined in their middle one.
  [[nodiscard]] Counts coarsened(std::uint64_t width) const;
  [[nodiscard]] Cells cells() const;
  [[nodiscard]] std::uint64_t total() const;
  /// Whether the members describe cells that the kind has.
  [[nodiscard]] bool is_valid() const;
  /// The metric under `name`, or a matrix's metrics under NAME.accuracy and NAME.f1. A value is NaN if the
  /// counts do not define it, as for the AUC of one class.
  [[nodiscard]] std::map<std::string, double> values(const std::string& name) const;
  /// Requires the kind `confusion_matrix`.
  [[nodiscard]] ConfusionMatrix matrix() const;

  Kind kind = Kind::auc;
  /// For each cell that is not empty, its distance from the cell before. Small numbers pack well.
  std::vector<std::uint64_t> gaps;
  std::vector<std::uint64_t> counts;
};

/// Widens the bins of the metrics of scores until all metrics have `most_cells`. Returns false if that is not
/// enough.
bool limit_cells(std::map<std::string, Counts>& metrics);

}  // namespace fedring::roles
