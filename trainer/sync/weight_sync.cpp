#include "trainer/sync/weight_sync.hpp"

#include <fmt/core.h>

#include <utility>

namespace fedring::trainer {

void WeightSync::begin_round(roles::ModelId model) {
  base_ = std::move(model);
  port_.write(all_, base_->live);
}

OwnUpdate WeightSync::take_update() {
  const tensor::Buffer values = local_model_.take_copy();
  return {{values}, port_.read_change(all_, base_->live, values)};
}

Memory WeightSync::global_weights(std::size_t tensor) const {
  if (!base_) throw InputError("the global weights can be read only during a round");
  const std::vector<tensor::Spec>& specs = local_model_.tensors.specs();
  const auto* entry = tensor < specs.size() ? local_model_.formats.model.live.find(specs[tensor]) : nullptr;
  if (entry == nullptr)
    throw InputError(fmt::format("tensor {} is no parameter or buffer of the model", tensor));
  const auto values = std::make_shared<tensor::Buffer>(base_->live.slice(entry->offset, entry->bytes));
  Memory memory(values->bytes().data(), entry->spec.dtype, entry->bytes / tensor::size_of(entry->spec.dtype));
  memory.owner = values;
  return memory;
}

bool WeightSync::count_batch(std::uint64_t samples, const BatchOptions& options) {
  if (!round_.is_wanted()) return false;
  round_.report().set_samples(round_.report().samples_with(Backward::of(samples, options).samples));
  return samples > 0;
}

void WeightSync::take_gradient_back() {
  throw InputError("a gradient can be taken back only after a step with other members of a ring");
}

void WeightSync::discard_batches(const std::string& /*cause*/) {
  throw InputError("batches can be discarded only where the uplink syncs gradients");
}

}  // namespace fedring::trainer
