// How large the numbers of a model or an upload are. Any thread may call these.
#pragma once

#include "aggregator/portion.hpp"

namespace fedring::aggregator {

/// Adds the numbers of a slice, which are a code if `coded`. Returns false if they are parameters with NaN or
/// Inf. A buffer may hold those, as a mask does.
bool measure(roles::Magnitudes& magnitudes, const tensor::Slice& slice, tensor::In numbers,
             bool coded = false);

roles::Magnitudes magnitudes_of(const tensor::Slicing& slicing, const Holding& holding);

}  // namespace fedring::aggregator
