#include "trainer/builtin/optimizer.hpp"

#include <algorithm>

#include "diagnostics/error.hpp"

namespace fedring::builtin {

Optimizer::Optimizer(const job::Optimizer& settings, std::size_t parameters)
    : rule_(std::visit([](const auto& each) { return tensor::descent_by(each); }, settings)),
      moments_(tensor::moments_of(rule_).size() * parameters) {}

void Optimizer::step(std::span<float> values, std::span<const float> gradient) {
  const tensor::Out weights = std::as_writable_bytes(values);
  tensor::Descending pass{Dtype::f32, ++steps_, std::as_bytes(gradient), {weights, weights}};
  for (std::size_t i = 0; i * values.size() < moments_.size(); ++i) {
    const tensor::Out moment =
        std::as_writable_bytes(std::span(moments_).subspan(i * values.size(), values.size()));
    pass.moments.at(i) = {moment, moment};
  }
  tensor::descend(rule_, pass);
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
