// FedAvg: the model moves by the mean delta.
#pragma once

#include "job/optimizers/formula.hpp"

namespace fedring::job {

struct FedAvg {
  static constexpr const char* name = "fedavg";
  double lr = 1;

  Keys keys() { return {{"lr", lr, learning_rates}}; }
  static Moments moments() { return {}; }

  template <class T>
  [[nodiscard]] auto formula(std::uint64_t /*step*/) const {
    return [rate = T(lr)](T x, T delta, T& /*m*/, T& /*v*/) { return x + rate * delta; };
  }
};

}  // namespace fedring::job
