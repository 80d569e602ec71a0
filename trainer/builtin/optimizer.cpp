#include "trainer/builtin/optimizer.hpp"

#include <algorithm>
#include <cassert>

#include "diagnostics/error.hpp"
#include "tensor/copy.hpp"
#include "tensor/optimizer_pass.hpp"

namespace fedring::builtin {

Optimizer::Optimizer(const job::GradientOptimizer& settings, std::size_t parameters)
    : settings_(settings), moments_(job::moments_of(settings).size() * parameters) {}

void Optimizer::step(std::span<float> values, std::span<const float> gradient) {
  assert(values.size() == gradient.size());
  const tensor::Out weights = std::as_writable_bytes(values);
  tensor::OptimizerPass pass{Dtype::f32, ++steps_, std::as_bytes(gradient), {weights, weights}};
  for (std::size_t i = 0; i * values.size() < moments_.size(); ++i) {
    const tensor::Out moment =
        std::as_writable_bytes(std::span(moments_).subspan(i * values.size(), values.size()));
    pass.moments.at(i) = {moment, moment};
  }
  std::visit([&pass](const auto& each) { tensor::optimize_as<float>(each, pass); }, settings_);
}

void Optimizer::reset() {
  steps_ = 0;
  std::ranges::fill(moments_, 0);
}

void Optimizer::save(const Model::Allocate& allocate) const {
  const std::span<std::byte> state = allocate(sizeof steps_ + std::span(moments_).size_bytes());
  const auto rest = tensor::copy(std::as_bytes(std::span(&steps_, 1)), state.begin());
  tensor::copy(std::as_bytes(std::span(moments_)), rest);
}

void Optimizer::load(std::span<const std::byte> state) {
  const std::span<std::byte> moments = std::as_writable_bytes(std::span(moments_));
  if (state.size() != sizeof steps_ + moments.size())
    throw RunError("the optimiser state that it was given is of another kind or size");
  tensor::copy(state.first(sizeof steps_), std::as_writable_bytes(std::span(&steps_, 1)).begin());
  tensor::copy(state.subspan(sizeof steps_), moments.begin());
}

}  // namespace fedring::builtin
