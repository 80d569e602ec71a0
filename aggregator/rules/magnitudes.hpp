// Measures the largest values in a model or an upload, by which outliers are found. Any thread may call these
// functions.
#pragma once

#include "aggregator/shard/shard_layout.hpp"

namespace fedring::aggregator {

/// Adds a slice's `numbers` to `magnitudes`. They are an encoded delta if `is_encoded`. Returns false if they
/// are parameters with NaN or Inf. A buffer may hold such values, as a mask does.
bool measure(roles::Magnitudes& magnitudes, const update::Slice& slice, tensor::In numbers,
             bool is_encoded = false);

roles::Magnitudes magnitudes_of(const update::Slicing& slicing, const ShardState& shard_state);

}  // namespace fedring::aggregator
