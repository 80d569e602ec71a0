// The account of a round's work, apart from the tensors: samples, metrics, times and warnings. Each trainer
// makes a `Report`, and a ring combines its members' reports into the `Summary` of its commit.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "roles/protocol/basics.hpp"
#include "roles/protocol/pooled.hpp"

namespace fedring::roles {

/// The most that one trainer may count in a round. Sums over all trainers then stay within 64 bits.
inline constexpr std::uint64_t most_samples = 1'000'000'000'000;

inline constexpr std::size_t most_metrics = 256;
inline constexpr std::size_t longest_metric_name = 128;
/// From one trainer in one round.
inline constexpr std::size_t most_warnings = 8;
inline constexpr std::size_t longest_warning = 1000;

/// Finite values by name.
using Metrics = std::map<std::string, double>;

/// For each metric that is listed, the number of samples that it is a mean over.
using MetricSamples = std::optional<std::map<std::string, std::uint64_t>>;

/// Means over a number of samples.
struct Measurement {
  std::uint64_t samples = 0;
  Metrics metrics;
  MetricSamples metric_samples;  ///< A metric that is not listed covers all of `samples`.

  [[nodiscard]] std::uint64_t samples_of(const std::string& metric) const;
  /// Sets a metric that is a mean over `covered` of the samples.
  void set(const std::string& metric, double value, std::uint64_t covered);
  /// Like `metric_samples`, with every metric listed.
  [[nodiscard]] MetricSamples samples_of_each() const;
};

/// The mean of each metric over the parts that have it. A part weighs as the samples that the metric covers
/// there. Past `most_metrics`, the metrics with the fewest samples are left out.
Measurement combine(std::span<const Measurement> parts);

/// A model's results on some trainers' test data.
struct Evaluation : Measurement {
  std::map<std::string, Counts> pooled;
  std::vector<std::string> undefined;  ///< The metrics that were NaN or Inf for some trainer.
  std::vector<TrainerId> trainers;     ///< Whose samples these are.
  bool was_run = false;                ///< Some trainer's program has evaluated, even if on no samples.

  /// The means, and the values of the pooled metrics. A pooled metric replaces a mean of the same name.
  [[nodiscard]] Measurement with_pooled_values() const;
};

/// Adds the counts of the pooled metrics. Where two parts give one name to different kinds, the first stands.
Evaluation combine(std::span<const Evaluation> parts);

/// The overall metrics of the newest model that has been evaluated.
using LastEval = std::optional<Metrics>;

/// At most `most` names: "loss", "accuracy", and then the others in alphabetical order.
std::vector<std::string> leading_names(const Metrics& metrics, std::size_t most);
/// The metrics that `leading_names` picks.
Metrics leading(const Metrics& metrics, std::size_t most);

/// A hash of a member's parameters after a number of the ring's steps in this round.
struct Fingerprint {
  std::uint64_t steps = 0;
  std::uint64_t hash = 0;
  bool is_current = true;  ///< False if the hash was taken before the last of those steps was applied.
};

/// One trainer's account of its round.
struct Report {
  Measurement training;
  Evaluation evaluation;  ///< Of the model that the round started from.
  bool finite = true;     ///< False if the trainer's delta, or any of its gradients, held NaN or Inf.
  /// Where gradients are reduced: taken at the member's last step, and at each step after which another
  /// member ran out of data.
  std::vector<Fingerprint> fingerprints;
  /// The trainer has no samples, because it ran on provisional weights that were withdrawn.
  bool withdrawn = false;
  std::vector<std::string> warnings;
  /// From a rank of a process group that has an update: a hash of its parameters' deltas, or 0 for a shard.
  std::optional<std::uint64_t> delta_hash;
  bool finishes = false;  ///< The trainer's program has asked that this round be the last.

  [[nodiscard]] bool counts() const { return finite && training.samples > 0; }
};

/// Where a ring's round went, in seconds, as the committer saw it. The aggregator adds `upload` and `wait`.
struct Phases {
  double download = 0;   ///< Of the model, and its broadcast on the ring.
  double train = 0;      ///< Until the last member is done, without the reductions that hold training up.
  double allreduce = 0;  ///< Includes whatever else members send each other.
  double upload = 0;
  double wait = 0;  ///< For other rings, the aggregation and the checkpoint.

  [[nodiscard]] double busy() const { return download + train + allreduce + upload; }
};

struct Share {
  TrainerId trainer;
  std::uint64_t samples = 0;
};

struct TrainerWarning {
  TrainerId trainer;
  std::string text;
};

/// A ring's account of its round.
struct Summary {
  std::vector<Share> shares;        ///< Whose samples are in the delta. With no shares, there is no delta.
  std::vector<TrainerId> rejected;  ///< Who had NaN or Inf left out.
  Metrics metrics;
  Evaluation evaluation;
  std::vector<TrainerId> late;  ///< Who was still training when the ring closed for the deadline.
  /// Who made the same steps as the adopted member, and got other parameters.
  std::vector<TrainerId> drifted;
  std::vector<TrainerId> withdrawn;  ///< Whose batch ran on provisional weights that were withdrawn.
  /// From a middle aggregator: the evaluation in each realm, with its pooled metrics' values in place of
  /// their counts.
  std::map<std::string, Evaluation> realms;
  MetricSamples metric_samples;  ///< As in a Measurement, for `metrics`.
  std::vector<TrainerWarning> warnings;
  std::optional<TrainerId> finisher;  ///< Who has asked that this round be the last.

  [[nodiscard]] std::uint64_t samples() const;
  [[nodiscard]] Measurement training() const { return {samples(), metrics, metric_samples}; }
  void set_metrics(Measurement training);
};

}  // namespace fedring::roles
