#include "tensor/weights.hpp"

#include "tensor/hash.hpp"

namespace fedring::tensor {

Frozen Frozen::of(const Buffer& data) { return {data, Digest::of(data.bytes())}; }

WeightsLayout::WeightsLayout(const std::vector<Spec>& specs) {
  std::vector<Spec> changing;
  std::vector<Spec> fixed;
  for (const Spec& spec : specs) {
    if (spec.kind != Kind::local) (spec.kind == Kind::frozen ? fixed : changing).push_back(spec);
  }
  live = Layout(std::move(changing));
  frozen = Layout(std::move(fixed));
}

}  // namespace fedring::tensor
