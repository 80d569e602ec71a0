// Collects a trainer's account of its round: its samples, metrics, evaluation and warnings. It runs on the
// user's thread. A call throws InputError if it passes a limit of roles/protocol/summary.hpp.
#pragma once

#include <set>

#include "roles/protocol/summary.hpp"
#include "trainer/api/model.hpp"

namespace fedring::trainer {

/// The mean of the values that a program reports for one metric, each weighted by the samples that it is
/// about.
///
/// A value is about the samples that were seen since the one before. If the first comes before any sample,
/// the program reports ahead of counting, and each value is about the samples that follow it. Values with no
/// sample between them share their samples equally.
class MetricMean {
 public:
  void add(double value, std::uint64_t seen);
  /// At the end of a round of `samples`.
  void finish(std::uint64_t samples);

  [[nodiscard]] double mean() const { return mean_; }
  /// The samples of the finite values.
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
  /// The round's samples, were these to be added.
  [[nodiscard]] std::uint64_t samples_with(std::uint64_t more) const;
  void set_samples(std::uint64_t samples) { report_.training.samples = samples; }

  void add_metric(const std::string& name, double value) { add_metric(name, value, samples()); }
  void add_metric(const std::string& name, double value, std::uint64_t seen);
  void set_evaluation(const Evaluation& evaluation);
  void warn(const std::string& text);

  /// A warning is left out if the last report that `is_wanted` had it too, and is kept for the next if this
  /// one is not.
  roles::Report take(bool is_wanted);
  /// For the next round.
  void clear();

 private:
  void warn_of_nan(const char* source, const std::vector<std::string>& metrics);

  job::TrainerId id_;
  roles::Report report_;
  std::map<std::string, MetricMean> metrics_;
  std::set<std::string> warnings_;
  std::set<std::string> last_warnings_;
};

}  // namespace fedring::trainer
