// How a layout is cut for reducing: each bucket is one collective call.
#pragma once

#include <optional>

#include "tensor/layout.hpp"

namespace fedring::tensor {

/// Tensors count as neighbours in the layout's order. No bucket has two types or kinds.
struct Packing {
  /// If above 0, each section is cut into this many equal packs, with no regard for where tensors begin.
  std::uint64_t packs = 0;
  // Otherwise neighbours are joined within these limits, and a tensor that passes one goes alone.
  std::uint64_t largest_tensor = Layout::max_bytes;
  std::uint64_t most_tensors = Layout::max_bytes;
  std::uint64_t most_bytes = Layout::max_bytes;
};

/// In order, none empty, and covering the layout.
std::vector<Section> buckets_of(const Layout& layout, const Packing& packing);

}  // namespace fedring::tensor
