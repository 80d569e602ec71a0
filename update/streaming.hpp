// Cuts a model into the fragments that a streaming job sends one at a time. The cut follows from the layout
// alone, so all processes agree on it.
//
// A *block* is the tensors whose names are alike up to their first number, as are those of "layers.3". The
// blocks are dealt out to the fragments in turn, so each fragment has blocks from every depth of the model.
// Whatever is in no block or does not fit, such as an embedding, then fills all fragments up to one size.
#pragma once

#include "tensor/layout.hpp"

namespace fedring::update {

/// Bytes of a layout that are all in one fragment.
struct FragmentRange {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::uint64_t fragment = 0;  ///< From 1, or 0 if the job does not stream.

  [[nodiscard]] std::uint64_t end() const { return offset + bytes; }
};
using FragmentRanges = std::vector<FragmentRange>;

/// The ranges are in order and cover the layout. None is empty, and no two neighbours are of one fragment.
/// With no `fragments`, the whole layout is fragment 0.
FragmentRanges cut_into_fragments(const tensor::Layout& layout, std::uint64_t fragments);

/// What the ranges have of these bytes.
FragmentRanges parts_in(const FragmentRanges& ranges, std::uint64_t offset, std::uint64_t bytes);

/// Adds `range` to the end, and joins it to the last range if it can.
void append(FragmentRanges& ranges, const FragmentRange& range);

}  // namespace fedring::update
