// AdamW, as PyTorch defines it.
#pragma once

#include "job/optimizers/formula.hpp"

namespace fedring::job {

struct AdamW {
  static constexpr const char* name = "adamw";
  double lr = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;

  Keys keys() {
    return {{"lr", lr, learning_rates},
            {"beta1", beta1, fractions},
            {"beta2", beta2, fractions},
            {"eps", eps, epsilons},
            {"weight_decay", weight_decay, decays}};
  }
  static Moments moments() { return {"exp_avg", "exp_avg_sq"}; }

  template <class T>
  [[nodiscard]] auto formula(std::uint64_t step) const {
    const auto steps = static_cast<double>(step);
    return [rate = T(lr / (1 - std::pow(beta1, steps))),
            correction = T(1 / std::sqrt(1 - std::pow(beta2, steps))), shrink = T(1 - lr * weight_decay),
            rate1 = T(1 - beta1), rate2 = T(1 - beta2), floor = T(eps)](T x, T gradient, T& m, T& v) {
      m += rate1 * (gradient - m);
      v += rate2 * (gradient * gradient - v);
      return shrink * x - rate * m / (std::sqrt(v) * correction + floor);
    };
  }
};

}  // namespace fedring::job
