#include "aggregator/rules/optimizer.hpp"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "aggregator/rules/optimizer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedring::aggregator::HWY_NAMESPACE {
namespace {

template <class One>
void apply_one(const One& optimizer, const tensor::OptimizerPass& pass) {
  pass.dtype == Dtype::f64 ? tensor::optimize_as<double>(optimizer, pass)
                           : tensor::optimize_as<float>(optimizer, pass);
}

void apply_any(const Optimizer& optimizer, const tensor::OptimizerPass& pass) {
  const auto one = [&pass](const auto& each) { apply_one(each, pass); };
  std::visit([one](const auto& family) { std::visit(one, family); }, optimizer);
}

}  // namespace
}  // namespace fedring::aggregator::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedring::aggregator {
namespace {

HWY_EXPORT(apply_any);

}  // namespace

Optimizer optimizer_of(const job::Job& job) {
  return job.steps ? Optimizer(job.training.optimizer) : Optimizer(job.aggregator.optimizer);
}

job::Moments moments_of(const Optimizer& optimizer) {
  return std::visit([](const auto& family) { return job::moments_of(family); }, optimizer);
}

void optimize(const Optimizer& optimizer, const tensor::OptimizerPass& pass) {
  HWY_DYNAMIC_DISPATCH(apply_any)(optimizer, pass);
}

}  // namespace fedring::aggregator
#endif
