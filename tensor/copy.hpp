// A fast copy of a range of elements.
#pragma once

#include <algorithm>

namespace fedring::tensor {

/// Copies a range of const elements, which GCC 12's std::ranges::copy would move one at a time. Returns the
/// end of the copy.
template <class Range, class Iterator>
Iterator copy(const Range& from, Iterator to) {
  return std::copy(from.begin(), from.end(), to);  // NOLINT(modernize-use-ranges)
}

}  // namespace fedring::tensor
