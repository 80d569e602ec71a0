// Finds the largest magnitudes of a chunk without sorting the chunk. Any thread may call this.
#pragma once

#include <cstdint>
#include <span>

#include "update/codec.hpp"

namespace fedring::update::codecs {

inline constexpr std::size_t most_selected = 256;

/// Fills `indices` with those of the largest magnitudes in `values`, in increasing order of index. Ties go to
/// the lowest index, and NaN is larger than all else. There must be at most `chunk_numbers` values, and from
/// 1 to `most_selected` indices, but no more indices than values.
void select_largest(std::span<std::uint16_t> indices, std::span<const float> values);

}  // namespace fedring::update::codecs
