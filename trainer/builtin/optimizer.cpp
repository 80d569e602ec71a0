#include "trainer/builtin/optimizer.hpp"

#include <algorithm>
#include <cmath>

#include "diagnostics/error.hpp"

namespace fedring::builtin {

Optimizer::Optimizer(const std::variant<job::Sgd, job::AdamW>& settings, std::size_t parameters)
    : settings_(settings),
      moments_(std::holds_alternative<job::AdamW>(settings) ? 2 * parameters : parameters) {}

void Optimizer::step(std::span<float> values, std::span<const float> gradient) {
  ++steps_;
  std::visit([&](const auto& settings) { apply(settings, values, gradient); }, settings_);
}

void Optimizer::apply(const job::Sgd& sgd, std::span<float> values, std::span<const float> gradient) {
  const auto lr = static_cast<float>(sgd.lr);
  const auto momentum = static_cast<float>(sgd.momentum);
  const auto decay = static_cast<float>(sgd.weight_decay);
  const std::span<float> velocity(moments_);
  for (std::size_t i = 0; i < values.size(); ++i) {
    velocity[i] = momentum * velocity[i] + (gradient[i] + decay * values[i]);
    values[i] -= lr * velocity[i];
  }
}

void Optimizer::apply(const job::AdamW& adamw, std::span<float> values, std::span<const float> gradient) {
  const auto steps = static_cast<double>(steps_);
  const auto step_size = static_cast<float>(adamw.lr / (1 - std::pow(adamw.beta1, steps)));
  const auto correction = static_cast<float>(1 / std::sqrt(1 - std::pow(adamw.beta2, steps)));
  const auto shrink = static_cast<float>(1 - adamw.lr * adamw.weight_decay);
  const auto rate1 = static_cast<float>(1 - adamw.beta1);
  const auto rate2 = static_cast<float>(1 - adamw.beta2);
  const auto eps = static_cast<float>(adamw.eps);
  const std::span<float> mean = std::span(moments_).first(values.size());
  const std::span<float> square = std::span(moments_).last(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    mean[i] += rate1 * (gradient[i] - mean[i]);
    square[i] += rate2 * (gradient[i] * gradient[i] - square[i]);
    values[i] = shrink * values[i] - step_size * mean[i] / (std::sqrt(square[i]) * correction + eps);
  }
}

void Optimizer::reset() {
  steps_ = 0;
  std::ranges::fill(moments_, 0);
}

void Optimizer::save(const Model::Allocate& allocate) const {
  const std::span<std::byte> state = allocate(sizeof steps_ + std::span(moments_).size_bytes());
  const auto rest = std::ranges::copy(std::as_bytes(std::span(&steps_, 1)), state.begin()).out;
  std::ranges::copy(std::as_bytes(std::span(moments_)), rest);
}

void Optimizer::load(std::span<const std::byte> state) {
  const std::span<std::byte> moments = std::as_writable_bytes(std::span(moments_));
  if (state.size() != sizeof steps_ + moments.size())
    throw RunError("a ring-mate's optimiser is of another kind");
  std::ranges::copy(state.first(sizeof steps_), std::as_writable_bytes(std::span(&steps_, 1)).begin());
  std::ranges::copy(state.subspan(sizeof steps_), moments.begin());
}

}  // namespace fedring::builtin
