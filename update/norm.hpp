// The L2 norm of a delta, a slice at a time. Any thread may call these functions.
#pragma once

#include "update/codec.hpp"

namespace fedring::update {

/// The sum of the squares of floats. The result is the same on every processor.
double sum_of_squares(Dtype dtype, tensor::In values);
/// For numbers that are compressed.
double sum_of_decoded_squares(const EncodedSection& numbers, tensor::In encoded);

}  // namespace fedring::update
