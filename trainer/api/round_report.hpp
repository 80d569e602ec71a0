// Collects what a trainer reports about its round: its samples, metrics, evaluation and warnings. It runs on
// the user's thread. A call throws InputError if it exceeds a limit in roles/protocol/summary.hpp.
#pragma once

#include <set>

#include "roles/protocol/summary.hpp"
#include "trainer/api/model.hpp"

namespace fedring::trainer {

/// The mean of the values that a program reports for one metric, each weighted by the samples that it covers.
///
/// A value covers the samples that were seen since the previous value. If the first value comes before any
/// sample, the program reports before it counts, and each value covers the samples that follow it. Values
/// with no sample between them share their samples equally.
class MetricMean {
 public:
  void add(double value, std::uint64_t seen);
  /// Ends a round that had `samples` in all.
  void finish(std::uint64_t samples);

  [[nodiscard]] double mean() const { return mean_; }
  /// How many samples the finite values cover.
  [[nodiscard]] std::uint64_t covered() const;
  [[nodiscard]] bool all_finite() const { return all_finite_; }

 private:
  /// Values that were reported after the same number of samples.
  struct Group {
    std::uint64_t seen = 0;
    double values = 0;
    double finite_values = 0;
    double mean = 0;
  };

  void close_group(std::uint64_t seen_next);

  std::optional<Group> group_;
  std::uint64_t seen_before_ = 0;
  bool reports_ahead_ = false;
  bool all_finite_ = true;
  double mean_ = 0;
  double covered_ = 0;
};

class RoundReport {
 public:
  explicit RoundReport(job::TrainerId id) : id_(std::move(id)) {}

  [[nodiscard]] std::uint64_t samples() const { return report_.training.samples; }
  /// Returns the round's samples plus `more`, and changes nothing.
  [[nodiscard]] std::uint64_t samples_with(std::uint64_t more) const;
  void set_samples(std::uint64_t samples) { report_.training.samples = samples; }

  void add_metric(const std::string& name, double value) { add_metric(name, value, samples()); }
  void add_metric(const std::string& name, double value, std::uint64_t seen);
  void set_evaluation(const Evaluation& evaluation);
  [[nodiscard]] const roles::Evaluation& evaluation() const { return report_.evaluation; }
  void drop_evaluation() { report_.evaluation = {}; }
  /// Every report from now on asks that its round be the last, since any one of them may come too late.
  void finish() { finishes_ = true; }
  [[nodiscard]] bool finishes() const { return finishes_; }
  void warn(const std::string& text);
  /// A batch has run on provisional weights that were withdrawn.
  void note_withdrawal() { report_.withdrawn = true; }
  /// The program takes its batches back, for the reason `cause`.
  void discard(const std::string& cause);
  /// Whether the round has no samples, and nothing in the report says why.
  [[nodiscard]] bool is_empty_without_cause() const {
    return samples() == 0 && !report_.withdrawn && !is_discarded_ && !finishes_;
  }

  /// Returns the round's report. `is_wanted` says whether the job still wants this round. A warning is left
  /// out if the last wanted report had it too. The warnings of an unwanted report are kept for the next
  /// report.
  roles::Report take(bool is_wanted);
  /// Begins the next round.
  void clear();

 private:
  void warn_of_nan(const char* source, const std::vector<std::string>& metrics);

  job::TrainerId id_;
  roles::Report report_;
  bool is_discarded_ = false;
  bool finishes_ = false;
  std::map<std::string, MetricMean> metrics_;
  std::set<std::string> warnings_;
  std::set<std::string> last_warnings_;
};

}  // namespace fedring::trainer
