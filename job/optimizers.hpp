// The optimisers that a job can name. optimizers/formula.hpp says how to write one.
#pragma once

#include <variant>

#include "job/optimizers/adagrad.hpp"
#include "job/optimizers/adam.hpp"
#include "job/optimizers/adamw.hpp"
#include "job/optimizers/adaptive.hpp"
#include "job/optimizers/diloco.hpp"
#include "job/optimizers/fedavg.hpp"
#include "job/optimizers/fedavgm.hpp"
#include "job/optimizers/sgd.hpp"

namespace fedring::job {

// The first alternative of each variant is its default.
using GradientOptimizer = std::variant<Sgd, AdamW>;
using RowOptimizer = std::variant<Sgd, Adagrad, Adam>;
using ServerOptimizer = std::variant<FedAvg, FedAvgM, FedAdam, FedYogi, FedAdagrad, Diloco>;

template <class Optimizer>
Moments moments_of(const Optimizer& optimizer) {
  return std::visit([](const auto& each) { return each.moments(); }, optimizer);
}

}  // namespace fedring::job
