// When a pass writes past the cache. An ordinary store first reads its cache line from memory, which is
// wasted if the line is overwritten whole and evicted before anyone reads it.
#pragma once

#include <cstddef>

namespace fedring::tensor {

/// A longer run of a model's numbers is written past the cache. Nearly all bytes of a large model are in such
/// runs, and a small model loses only microseconds by it.
inline constexpr std::size_t most_bytes_to_cache = std::size_t{256} << 10U;

}  // namespace fedring::tensor
