#include "trainer/formats.hpp"

namespace fedring::trainer {
namespace {

tensor::Layout gradient_layout(const tensor::Layout& change) {
  std::vector<tensor::Spec> specs;
  for (const auto& [spec, offset, bytes] : change.entries()) {
    if (spec.kind == Kind::parameter) specs.push_back(spec);
  }
  specs.push_back({std::string(Formats::reach), Dtype::f32, {specs.size() + 1}});
  return tensor::Layout(std::move(specs));
}

}  // namespace

Formats::Formats(const std::vector<tensor::Spec>& specs)
    : weights(specs), change(weights.live.widened()), gradient(gradient_layout(change)) {}

}  // namespace fedring::trainer
