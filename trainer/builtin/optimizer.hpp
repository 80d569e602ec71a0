// The built-in trainer's optimiser, with its state.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "job/job.hpp"
#include "trainer/api/model.hpp"

namespace fedring::builtin {

class Optimizer {
 public:
  Optimizer(const job::GradientOptimizer& settings, std::size_t parameters);

  void step(std::span<float> values, std::span<const float> gradient);

  void reset();
  [[nodiscard]] bool has_moments() const { return !moments_.empty(); }

  void save(const Model::Allocate& allocate) const;
  /// Takes what `save` gave for the same settings and model.
  void load(std::span<const std::byte> state);

 private:
  job::GradientOptimizer settings_;
  std::uint64_t steps_ = 0;
  std::vector<float> moments_;  // All first moments, then all second moments.
};

}  // namespace fedring::builtin
