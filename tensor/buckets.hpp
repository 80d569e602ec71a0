// How a layout is cut into *buckets* for reducing. Each bucket is one call of a collective.
#pragma once

#include <optional>

#include "tensor/layout.hpp"

namespace fedring::tensor {

/// Tensors count as neighbours in the layout's order. No bucket has two types or kinds.
struct Packing {
  /// If above 0, each section is cut into this many equal packs, with no regard for where tensors begin.
  std::uint64_t packs = 0;
  // Otherwise neighbours are joined within these limits, and a tensor that exceeds a limit goes alone.
  std::uint64_t largest_tensor = Layout::max_bytes;
  std::uint64_t most_tensors = Layout::max_bytes;
  std::uint64_t most_bytes = Layout::max_bytes;
};

/// The buckets are in order and cover the layout. None is empty.
std::vector<Section> buckets_of(const Layout& layout, const Packing& packing);

}  // namespace fedring::tensor
