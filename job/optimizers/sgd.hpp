// SGD with momentum, as PyTorch defines it.
#pragma once

#include "job/optimizers/formula.hpp"

namespace fedring::job {

struct Sgd {
  static constexpr const char* name = "sgd";
  double lr = 0.01;
  double momentum = 0;
  double weight_decay = 0;

  Keys keys() {
    return {{"lr", lr, learning_rates},
            {"momentum", momentum, fractions},
            {"weight_decay", weight_decay, decays}};
  }
  [[nodiscard]] Moments moments() const { return momentum == 0 ? Moments{} : Moments{"momentum_buffer"}; }

  template <class T>
  [[nodiscard]] auto formula(std::uint64_t /*step*/) const {
    return [rate = T(lr), keep = T(momentum), decay = T(weight_decay)](T x, T gradient, T& m, T& /*v*/) {
      m = keep * m + (gradient + decay * x);
      return x - rate * m;
    };
  }
};

}  // namespace fedring::job
