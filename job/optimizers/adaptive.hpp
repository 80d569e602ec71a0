// FedAdam, FedYogi and FedAdagrad, which differ only in their second moment. There is no bias correction.
#pragma once

#include "job/optimizers/formula.hpp"

namespace fedring::job {

struct Adaptive {
  double lr = 0.01;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double tau = 0.001;

  Keys keys() {
    return {{"lr", lr, learning_rates},
            {"beta1", beta1, fractions},
            {"beta2", beta2, fractions},
            {"tau", tau, epsilons}};
  }
  static Moments moments() { return {"m", "v"}; }

 protected:
  /// `next_v` is given v and the square of the delta.
  template <class T, class NextV>
  [[nodiscard]] auto with(NextV next_v) const {
    return [next_v, rate = T(lr), keep = T(beta1), take = T(1 - beta1), floor = T(tau)](T x, T delta, T& m,
                                                                                        T& v) {
      m = keep * m + take * delta;
      v = next_v(v, delta * delta);
      return x + rate * m / (std::sqrt(v) + floor);
    };
  }
};

struct FedAdam : Adaptive {
  static constexpr const char* name = "fedadam";

  template <class T>
  [[nodiscard]] auto formula(std::uint64_t /*step*/) const {
    return with<T>(
        [keep = T(beta2), take = T(1 - beta2)](T v, T square) { return keep * v + take * square; });
  }
};

struct FedYogi : Adaptive {
  static constexpr const char* name = "fedyogi";

  template <class T>
  [[nodiscard]] auto formula(std::uint64_t /*step*/) const {
    return with<T>([take = T(1 - beta2)](T v, T square) {
      const T sign = (v > square ? T(1) : T(0)) - (v < square ? T(1) : T(0));
      return v - take * square * sign;
    });
  }
};

struct FedAdagrad : Adaptive {
  static constexpr const char* name = "fedadagrad";

  Keys keys() { return {{"lr", lr, learning_rates}, {"beta1", beta1, fractions}, {"tau", tau, epsilons}}; }

  template <class T>
  [[nodiscard]] auto formula(std::uint64_t /*step*/) const {
    return with<T>([](T v, T square) { return v + square; });
  }
};

}  // namespace fedring::job
