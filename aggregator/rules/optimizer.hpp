// The optimiser that the aggregator applies to the mean of the commits. Any thread may call these functions.
#pragma once

#include "job/job.hpp"
#include "tensor/optimizer_pass.hpp"

namespace fedring::aggregator {

using Optimizer = std::variant<job::ServerOptimizer, job::GradientOptimizer>;

/// The aggregator's own optimiser, or else training.optimizer where the commits are gradients.
Optimizer optimizer_of(const job::Job& job);
job::Moments moments_of(const Optimizer& optimizer);

/// Applies one update, on the widest vectors that the processor has.
void optimize(const Optimizer& optimizer, const tensor::OptimizerPass& pass);

}  // namespace fedring::aggregator
