// Training in double precision with plain loops, written from the definitions. It shares no code with the
// product, and knows nothing of rings or realms.
#pragma once

#include <span>

#include "tests/support/files.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::test {

struct Sample {
  std::vector<double> features;
  std::size_t label = 0;
};
using Samples = std::vector<Sample>;

/// Three noisy clusters in three dimensions, with values that fp32 holds exactly.
Samples make_samples(std::size_t count, unsigned seed);
std::string csv_of(const Samples& samples);

/// For layers of these widths, from the input on.
Weights make_weights(const std::vector<std::size_t>& widths);

struct Loss {
  double mean = 0;
  double accuracy = 0;
  Weights gradient;
};
Loss loss_of(const Weights& weights, std::span<const Sample> batch);

class ReferenceOptimizer {
 public:
  /// Takes a job's training.optimizer, with every parameter given.
  explicit ReferenceOptimizer(json settings) : settings_(std::move(settings)) {}

  /// With an anchor, the gradient has FedProx's term.
  void step(Weights& weights, std::span<const Sample> batch, const Weights* anchor = nullptr, double mu = 0);

 private:
  json settings_;
  int steps_ = 0;
  std::map<std::string, std::map<std::size_t, std::pair<double, double>>> moments_;
};

class ReferenceServer {
 public:
  /// Takes an aggregator's optimizer, with every parameter given.
  explicit ReferenceServer(json settings) : settings_(std::move(settings)) {}

  /// `mean` is the weighted mean of the trainers' models.
  void step(Weights& global, const Weights& mean);

 private:
  json settings_;
  std::map<std::string, std::map<std::size_t, std::pair<double, double>>> moments_;
};

/// The mean of the models, each weighted by the number beside it.
Weights weighted_mean(const std::vector<std::pair<Weights, double>>& models);

double largest_difference(const Weights& a, const Weights& b);

}  // namespace fedring::test
