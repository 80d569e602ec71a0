#include "update/model.hpp"

namespace fedring::update {

ModelLayout::ModelLayout(const std::vector<tensor::Spec>& specs) {
  std::vector<tensor::Spec> changing;
  std::vector<tensor::Spec> fixed;
  for (const tensor::Spec& spec : specs) {
    if (spec.kind != Kind::local) (spec.kind == Kind::frozen ? fixed : changing).push_back(spec);
  }
  live = tensor::Layout(std::move(changing));
  frozen = tensor::Layout(std::move(fixed));
}

}  // namespace fedring::update
