// Passes over the 32-bit words of a masked sum, on the widest vectors that the processor has. Words wrap
// around. The spans of a call have equally many numbers, and any thread may call these.
#pragma once

#include <cstdint>
#include <span>

#include "tensor/kernels.hpp"

namespace fedring::uplink {

using Word = std::uint32_t;

/// Adds `more` to `words`, or subtracts it.
void add_or_subtract(std::span<Word> words, std::span<const Word> more, bool subtracts);
/// Rounds value * factor + noise * deviation to a word. `values` are fp32 or fp64, and `noise` may be empty.
void quantize(Dtype dtype, tensor::In values, double factor, std::span<const double> noise, double deviation,
              std::span<Word> words);
/// Writes each signed sum times `factor` in fp32 or fp64, or NaN for a sum whose magnitude is past `limit`.
void dequantize(std::span<const Word> sums, double factor, std::int32_t limit, Dtype dtype,
                tensor::Out values);

}  // namespace fedring::uplink
