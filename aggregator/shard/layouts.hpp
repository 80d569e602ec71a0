// Converts between tensors as the protocol describes them and as they lie in memory.
#pragma once

#include "job/tensors.hpp"
#include "update/model.hpp"

namespace fedring::aggregator {

job::Tensors tensors_of(const tensor::Layout& layout);

/// `job::fault_in` has found nothing in `tensors`.
update::ModelLayout layout_of(const job::Tensors& tensors);

}  // namespace fedring::aggregator
