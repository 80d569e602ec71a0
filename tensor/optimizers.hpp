// SGD with momentum, and AdamW, as PyTorch defines them, each as one pass on the widest vectors. The results
// are the same on every processor. Any thread may call these.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "tensor/kernels.hpp"

namespace fedring::tensor {

struct Sgd {
  double lr = 0;
  double momentum = 0;
  double weight_decay = 0;
};

struct AdamW {
  double lr = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
};

using Descent = std::variant<Sgd, AdamW>;

/// From any settings that have the members of one of the two.
template <class Settings>
Descent descent_by(const Settings& settings) {
  if constexpr (requires { settings.momentum; }) {
    return Sgd{settings.lr, settings.momentum, settings.weight_decay};
  } else {
    return AdamW{settings.lr, settings.beta1, settings.beta2, settings.eps, settings.weight_decay};
  }
}

/// The names of the numbers that it keeps for each parameter. They start at 0.
std::vector<std::string> moments_of(const Descent& rule);

/// Numbers before and after a step, which may be in the same place.
struct Moving {
  In before;
  Out after;
};

struct Descending {
  Dtype dtype = Dtype::f32;  ///< Or f64.
  std::uint64_t step = 0;    ///< From 1.
  In gradient;
  Moving values;
  std::array<Moving, 2> moments;
};

void descend(const Descent& rule, const Descending& pass);

}  // namespace fedring::tensor
