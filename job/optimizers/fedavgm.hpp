// FedAvgM: FedAvg with momentum.
#pragma once

#include "job/optimizers/formula.hpp"

namespace fedring::job {

struct FedAvgM {
  static constexpr const char* name = "fedavgm";
  double lr = 1;
  double momentum = 0.9;

  Keys keys() { return {{"lr", lr, learning_rates}, {"momentum", momentum, fractions}}; }
  static Moments moments() { return {"m"}; }

  template <class T>
  [[nodiscard]] auto formula(std::uint64_t /*step*/) const {
    return [rate = T(lr), keep = T(momentum)](T x, T delta, T& m, T& /*v*/) {
      m = keep * m + delta;
      return x + rate * m;
    };
  }
};

}  // namespace fedring::job
