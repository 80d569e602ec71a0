// What a round's work amounts to, apart from the tensors.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "roles/basics.hpp"

namespace fedring::roles {

/// The most that one trainer may count in a round. Sums over all trainers then stay within 64 bits.
inline constexpr std::uint64_t most_samples = 1'000'000'000'000;

inline constexpr std::size_t most_metrics = 256;
inline constexpr std::size_t longest_metric_name = 128;

/// Finite values by name.
using Metrics = std::map<std::string, double>;

/// Means over a number of samples.
struct Measurement {
  std::uint64_t samples = 0;
  Metrics metrics;
};

/// The sample-weighted mean of each metric, over the parts that have it. Past `most_metrics`, those with the
/// fewest samples are left out.
Measurement combine(std::span<const Measurement> parts);

/// At most so many of the names: "loss", "accuracy", and then the others in order.
std::vector<std::string> leading_names(const Metrics& metrics, std::size_t most);
/// Those metrics.
Metrics leading(const Metrics& metrics, std::size_t most);

/// One trainer's account of its round.
struct Report {
  Measurement training;
  Measurement evaluation;             ///< Of the model that the round started from.
  bool finite = true;                 ///< False if its change, or any of its gradients, held NaN or Inf.
  std::uint64_t parameters_hash = 0;  ///< Only when gradients are reduced.
  bool withdrawn =
      false;  ///< It has no samples, as the weights that it ran on were provisional and did not last.

  [[nodiscard]] bool counts() const { return finite && training.samples > 0; }
};

/// Where a ring's round went, in seconds, as its committer saw it. The aggregator adds the last two.
struct Phases {
  double download = 0;   ///< Of the model, and its broadcast on the ring.
  double train = 0;      ///< Until the last member is done, without the reductions that hold it up.
  double allreduce = 0;  ///< And whatever else members send each other.
  double upload = 0;
  double wait = 0;  ///< For other rings, the fold and the checkpoint.

  [[nodiscard]] double busy() const { return download + train + allreduce + upload; }
};

struct Share {
  TrainerId trainer;
  std::uint64_t samples = 0;
};

/// A ring's account of its round.
struct Summary {
  std::vector<Share> shares;        ///< Whose samples are in the change. With none, there is no change.
  std::vector<TrainerId> rejected;  ///< Who had NaN or Inf left out.
  Metrics metrics;
  Measurement evaluation;
  std::vector<TrainerId> late;  ///< Who was still training when the ring closed for the deadline.
  std::vector<TrainerId>
      drifted;  ///< Who made the same steps as the adopted member, and got other parameters.
  std::vector<TrainerId> withdrawn;           ///< Whose batch ran on weights that did not last.
  std::map<std::string, Measurement> realms;  ///< From a middle aggregator: the evaluation in each.

  [[nodiscard]] std::uint64_t samples() const;
};

}  // namespace fedring::roles
