#include "aggregator/shard/layouts.hpp"

namespace fedring::aggregator {

job::Tensors tensors_of(const tensor::Layout& layout) {
  job::Tensors tensors;
  for (const auto& [spec, offset, bytes] : layout.entries()) {
    tensors.push_back({spec.name,
                       std::string(tensor::name_of(spec.dtype)),
                       spec.shape,
                       std::string(tensor::name_of(spec.kind)),
                       spec.aliases,
                       {},
                       spec.stored_as});
  }
  return tensors;
}

update::ModelLayout layout_of(const job::Tensors& tensors) {
  std::vector<tensor::Spec> specs;
  for (const job::TensorSpec& spec : tensors) {
    if (spec.local() || spec.table) continue;
    specs.push_back({spec.name, tensor::dtype_named(spec.dtype).value(), spec.shape,
                     tensor::kind_named(spec.kind).value(), spec.aliases, spec.stored_as});
  }
  return update::ModelLayout(specs);
}

}  // namespace fedring::aggregator
