#include "tensor/optimizers.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/optimizers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tensor/sweep-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fedring::tensor::HWY_NAMESPACE {
namespace {

template <class T>
void step_as(const Sgd& sgd, const Descending& pass) {
  const auto lr = static_cast<T>(sgd.lr);
  const auto momentum = static_cast<T>(sgd.momentum);
  const auto decay = static_cast<T>(sgd.weight_decay);
  const bool keeps_velocity = sgd.momentum != 0;
  sweep<T>(pass.gradient.size(), [=](auto d, std::size_t i) HWY_ATTR {
    const auto value = hn::LoadU(d, as<T>(pass.values.before) + i);
    auto velocity = hn::Add(hn::LoadU(d, as<T>(pass.gradient) + i), hn::Mul(hn::Set(d, decay), value));
    if (keeps_velocity) {
      const auto old = hn::LoadU(d, as<T>(pass.moments[0].before) + i);
      velocity = hn::Add(hn::Mul(hn::Set(d, momentum), old), velocity);
      hn::StoreU(velocity, d, as<T>(pass.moments[0].after) + i);
    }
    hn::StoreU(hn::Sub(value, hn::Mul(hn::Set(d, lr), velocity)), d, as<T>(pass.values.after) + i);
  });
}

template <class T>
void step_as(const AdamW& adamw, const Descending& pass) {
  const auto steps = static_cast<double>(pass.step);
  const auto step_size = static_cast<T>(adamw.lr / (1 - std::pow(adamw.beta1, steps)));
  const auto correction = static_cast<T>(1 / std::sqrt(1 - std::pow(adamw.beta2, steps)));
  const auto shrink = static_cast<T>(1 - adamw.lr * adamw.weight_decay);
  const auto rate1 = static_cast<T>(1 - adamw.beta1);
  const auto rate2 = static_cast<T>(1 - adamw.beta2);
  const auto eps = static_cast<T>(adamw.eps);
  sweep<T>(pass.gradient.size(), [=](auto d, std::size_t i) HWY_ATTR {
    const auto approach = [=](const Moving& moment, auto goal, T rate) HWY_ATTR {
      const auto old = hn::LoadU(d, as<T>(moment.before) + i);
      const auto now = hn::Add(old, hn::Mul(hn::Set(d, rate), hn::Sub(goal, old)));
      hn::StoreU(now, d, as<T>(moment.after) + i);
      return now;
    };
    const auto gradient = hn::LoadU(d, as<T>(pass.gradient) + i);
    const auto mean = approach(pass.moments[0], gradient, rate1);
    const auto square = approach(pass.moments[1], hn::Mul(gradient, gradient), rate2);
    const auto spread = hn::Add(hn::Mul(hn::Sqrt(square), hn::Set(d, correction)), hn::Set(d, eps));
    const auto shrunk = hn::Mul(hn::Set(d, shrink), hn::LoadU(d, as<T>(pass.values.before) + i));
    hn::StoreU(hn::Sub(shrunk, hn::Div(hn::Mul(hn::Set(d, step_size), mean), spread)), d,
               as<T>(pass.values.after) + i);
  });
}

void step(const Descent& rule, const Descending& pass) {
  std::visit(
      [&pass](const auto& each)
          HWY_ATTR { pass.dtype == Dtype::f64 ? step_as<double>(each, pass) : step_as<float>(each, pass); },
      rule);
}

}  // namespace
}  // namespace fedring::tensor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedring::tensor {
namespace {

HWY_EXPORT(step);

}  // namespace

std::vector<std::string> moments_of(const Descent& rule) {
  if (std::holds_alternative<AdamW>(rule)) return {"exp_avg", "exp_avg_sq"};
  if (std::get<Sgd>(rule).momentum != 0) return {"momentum_buffer"};
  return {};
}

void descend(const Descent& rule, const Descending& pass) { HWY_DYNAMIC_DISPATCH(step)(rule, pass); }

}  // namespace fedring::tensor
#endif
