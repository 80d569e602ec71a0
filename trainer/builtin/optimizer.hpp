// SGD with momentum, and AdamW, as PyTorch defines them.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "job/job.hpp"
#include "trainer/model.hpp"

namespace fedring::builtin {

class Optimizer {
 public:
  Optimizer(const std::variant<job::Sgd, job::AdamW>& settings, std::size_t parameters);

  void step(std::span<float> values, std::span<const float> gradient);

  void reset();

  void save(const Model::Allocate& allocate) const;
  /// Takes what `save` gave for the same settings and model.
  void load(std::span<const std::byte> state);

 private:
  void apply(const job::Sgd& sgd, std::span<float> values, std::span<const float> gradient);
  void apply(const job::AdamW& adamw, std::span<float> values, std::span<const float> gradient);

  std::variant<job::Sgd, job::AdamW> settings_;
  std::uint64_t steps_ = 0;
  std::vector<float> moments_;  // The first, and for AdamW the second after it.
};

}  // namespace fedring::builtin
