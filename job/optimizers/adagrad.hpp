// Adagrad, as PyTorch defines it.
#pragma once

#include "job/optimizers/formula.hpp"

namespace fedring::job {

struct Adagrad {
  static constexpr const char* name = "adagrad";
  double lr = 0.01;
  double eps = 1e-10;

  Keys keys() { return {{"lr", lr, learning_rates}, {"eps", eps, epsilons}}; }
  static Moments moments() { return {"sum"}; }

  template <class T>
  [[nodiscard]] auto formula(std::uint64_t /*step*/) const {
    return [rate = T(lr), floor = T(eps)](T x, T gradient, T& m, T& /*v*/) {
      m += gradient * gradient;
      return x - rate * gradient / (std::sqrt(m) + floor);
    };
  }
};

}  // namespace fedring::job
