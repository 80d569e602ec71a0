// How large the numbers of a model or an upload are. Any thread may call these.
#pragma once

#include "aggregator/shard/shard_layout.hpp"

namespace fedring::aggregator {

/// Adds the numbers of a slice, which are a code if `is_encoded`. Returns false if they are parameters with
/// NaN or Inf. A buffer may hold those, as a mask does.
bool measure(roles::Magnitudes& magnitudes, const tensor::Slice& slice, tensor::In numbers,
             bool is_encoded = false);

roles::Magnitudes magnitudes_of(const tensor::Slicing& slicing, const ShardState& shard_state);

}  // namespace fedring::aggregator
