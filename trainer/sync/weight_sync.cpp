#include "trainer/sync/weight_sync.hpp"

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
