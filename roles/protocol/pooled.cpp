#include "roles/protocol/pooled.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace fedring::roles {
namespace {

constexpr double undefined_value = std::numeric_limits<double>::quiet_NaN();
constexpr std::uint64_t bins_in_a_unit = std::uint64_t{1} << 24U;
constexpr std::uint64_t usual_width = bins_in_a_unit / 1024;
constexpr double reach = 750;  // Of each logarithm, and of the range in which logits have even bins.
constexpr std::uint64_t largest_count = std::uint64_t{1} << 56U;

double limited_log(double value) { return std::clamp(std::log(value), -reach, reach); }

/// Rises with the score, from 0 to 8 times `reach`. So nobody has to tell probabilities from logits.
double position_of(double score) {
  const auto beyond = [](double distance) { return limited_log(distance) + std::min(distance, reach); };
  if (score < 0) return 2 * reach - beyond(-score);
  if (score > 1) return 6 * reach + beyond(score - 1);
  return 4 * reach + limited_log(score) - limited_log(1 - score);
}

using CellList = std::span<const std::pair<std::uint64_t, std::uint64_t>>;

std::uint64_t middle_cell(std::uint64_t cell, std::uint64_t width) {
  return 2 * (cell / 2 / width * width + width / 2) + cell % 2;
}

void join_unless_crowded(CellList cells, std::uint64_t width, std::size_t most, Counts::Cells& joined) {
  while (!cells.empty()) {
    const std::uint64_t next = 2 * width * (cells.front().first / 2 / width + 1);
    const CellList bin(cells.begin(), std::ranges::partition_point(
                                          cells, [&](const auto& each) { return each.first < next; }));
    cells = cells.subspan(bin.size());
    if (bin.size() > most) {
      join_unless_crowded(bin, width / 2, most, joined);
    } else {
      for (const auto& [cell, count] : bin) joined[middle_cell(cell, width)] += count;
    }
  }
}

struct Bin {
  double negatives = 0;
  double positives = 0;
};

/// From the highest scores to the lowest.
std::map<std::uint64_t, Bin, std::greater<>> bins_of(const Counts& counts) {
  std::map<std::uint64_t, Bin, std::greater<>> bins;
  for (const auto& [cell, count] : counts.cells())
    (cell % 2 == 1 ? bins[cell / 2].positives : bins[cell / 2].negatives) = static_cast<double>(count);
  return bins;
}

double auc_of(const Counts& counts) {
  Bin above;
  double ordered_pairs = 0;
  for (const auto& [number, bin] : bins_of(counts)) {
    ordered_pairs += bin.negatives * (above.positives + bin.positives / 2);
    above = {above.negatives + bin.negatives, above.positives + bin.positives};
  }
  const double pairs = above.negatives * above.positives;
  return pairs > 0 ? ordered_pairs / pairs : undefined_value;
}

double average_precision_of(const Counts& counts) {
  Bin above;
  double precisions = 0;
  for (const auto& [number, bin] : bins_of(counts)) {
    above = {above.negatives + bin.negatives, above.positives + bin.positives};
    precisions += bin.positives * above.positives / (above.negatives + above.positives);
  }
  return above.positives > 0 ? precisions / above.positives : undefined_value;
}

/// Negative scores, probabilities and scores above 1 each get a third of the bins.
std::size_t dense_cell_of_score(std::uint64_t cell) {
  constexpr std::size_t bins_in_a_range = Counts::dense_size / 2 / 3;
  const std::uint64_t bin = cell / 2;
  const double position = static_cast<double>(bin) / static_cast<double>(bins_in_a_unit);
  const std::size_t range = position < 3 * reach ? 0 : position <= 5 * reach ? 1 : 2;
  const double from_middle =
      std::clamp(position - 2 * reach * static_cast<double>(range + 1), -2 * reach, 2 * reach);
  const auto within =
      static_cast<std::size_t>(static_cast<double>(bins_in_a_range) / 2 + 192 * std::asinh(from_middle / 4));
  return 2 * (range * bins_in_a_range + within) + cell % 2;
}

struct ClassTally {
  double hits = 0;
  double mentions = 0;  // As a label, and as a prediction.

  [[nodiscard]] double f1() const { return mentions > 0 ? 2 * hits / mentions : undefined_value; }
};

std::map<std::uint64_t, ClassTally> classes_of(const Counts& counts) {
  std::map<std::uint64_t, ClassTally> classes;
  for (const auto& [cell, count] : counts.cells()) {
    const std::uint64_t label = cell / most_classes;
    const std::uint64_t predicted = cell % most_classes;
    for (const std::uint64_t each : {label, predicted}) classes[each].mentions += static_cast<double>(count);
    if (label == predicted) classes[label].hits = static_cast<double>(count);
  }
  return classes;
}

double macro_f1_of(const Counts& counts) {
  const auto classes = classes_of(counts);
  double sum = 0;
  for (const auto& [number, tally] : classes) sum += tally.f1();
  return classes.empty() ? undefined_value : sum / static_cast<double>(classes.size());
}

double accuracy_of(const Counts& counts) {
  double hits = 0;
  for (const auto& [number, tally] : classes_of(counts)) hits += tally.hits;
  return counts.total() > 0 ? hits / static_cast<double>(counts.total()) : undefined_value;
}

}  // namespace

std::uint64_t Counts::cell_of_score(double score, bool is_positive) {
  return 2 * static_cast<std::uint64_t>(position_of(score) * static_cast<double>(bins_in_a_unit)) +
         (is_positive ? 1 : 0);
}

Counts Counts::of(Kind kind, const Cells& cells) {
  Counts packed{kind};
  std::uint64_t last = 0;
  for (const auto& [cell, count] : cells) {
    packed.gaps.push_back(cell - std::exchange(last, cell));
    packed.counts.push_back(count);
  }
  return packed;
}

std::vector<std::uint64_t> Counts::dense() const {
  std::vector<std::uint64_t> all(dense_size);
  for (const auto& [cell, count] : cells()) {
    const std::uint64_t label = cell / most_classes;
    const std::uint64_t predicted = cell % most_classes;
    if (!is_of_scores() && std::max(label, predicted) >= most_classes_in_a_matrix) return {};
    all[is_of_scores() ? dense_cell_of_score(cell) : label * most_classes_in_a_matrix + predicted] += count;
  }
  return all;
}

Counts Counts::of_dense(Kind kind, std::span<const std::uint64_t> dense) {
  Cells cells;
  for (std::uint64_t cell = 0; cell < dense.size(); ++cell) {
    const std::uint64_t of_classes =
        cell_of_classes(cell / most_classes_in_a_matrix, cell % most_classes_in_a_matrix);
    if (dense[cell] > 0) cells[Counts{kind}.is_of_scores() ? cell : of_classes] = dense[cell];
  }
  return of(kind, cells);
}

Counts Counts::coarsened(std::uint64_t width) const {
  Cells joined;
  for (const auto& [cell, count] : cells()) joined[middle_cell(cell, width)] += count;
  return of(kind, joined);
}

Counts::Cells Counts::binned(const Cells& scores) {
  constexpr std::size_t least_bins = 256;
  const std::vector<CellList::value_type> list(scores.begin(), scores.end());
  Cells joined;
  join_unless_crowded(list, usual_width, std::max<std::size_t>(list.size() / least_bins, 2), joined);
  return joined;
}

Counts::Cells Counts::cells() const {
  Cells all;
  std::uint64_t cell = 0;
  for (std::size_t i = 0; i < gaps.size(); ++i) all.emplace_hint(all.end(), cell += gaps[i], counts[i]);
  return all;
}

std::uint64_t Counts::total() const {
  return std::accumulate(counts.begin(), counts.end(), std::uint64_t{0});
}

bool Counts::is_valid() const {
  const auto is_count = [](std::uint64_t count) { return count > 0 && count <= largest_count; };
  if (gaps.size() != counts.size() || !std::ranges::all_of(counts, is_count)) return false;
  return kind != Kind::confusion_matrix || std::ranges::all_of(classes_of(*this), [](const auto& entry) {
           return entry.first < most_classes_in_a_matrix;
         });
}

std::map<std::string, double> Counts::values(const std::string& name) const {
  switch (kind) {
    case Kind::auc:
      return {{name, auc_of(*this)}};
    case Kind::average_precision:
      return {{name, average_precision_of(*this)}};
    case Kind::f1:
      return {{name, classes_of(*this)[1].f1()}};
    case Kind::macro_f1:
      return {{name, macro_f1_of(*this)}};
    default:
      return {{name + ".accuracy", accuracy_of(*this)}, {name + ".f1", macro_f1_of(*this)}};
  }
}

ConfusionMatrix Counts::matrix() const {
  const auto classes = classes_of(*this);
  const std::size_t size = classes.empty() ? 0 : classes.rbegin()->first + 1;
  ConfusionMatrix rows(size, std::vector<std::uint64_t>(size));
  for (const auto& [cell, count] : cells()) rows[cell / most_classes][cell % most_classes] = count;
  return rows;
}

// A metric whose scores crowd into a few bins needs them all, so the metric with the most cells gives way.
bool limit_cells(std::map<std::string, Counts>& metrics) {
  std::map<std::string, std::uint64_t> widths;
  const auto cells_to_spare = [&](const auto& entry) {
    const bool may_widen = entry.second.is_of_scores() && widths[entry.first] < bins_in_a_unit;
    return may_widen ? entry.second.gaps.size() : 0;
  };
  for (;;) {
    std::size_t cells = 0;
    for (const auto& [name, counts] : metrics) cells += counts.gaps.size();
    if (cells <= most_cells) return true;
    const auto largest = std::ranges::max_element(metrics, {}, cells_to_spare);
    if (cells_to_spare(*largest) == 0) return false;
    std::uint64_t& width = widths[largest->first];
    width = 2 * std::max(width, usual_width);
    largest->second = largest->second.coarsened(width);
  }
}

}  // namespace fedring::roles
