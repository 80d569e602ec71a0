// Element-wise passes over numbers of any type, on the widest vectors that the processor has. The spans of a
// call have equally many elements, and an output may be one of the inputs. Each pass rounds as the plain
// scalar expression does, so results are the same on every processor. Any thread may call these.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "tensor/dtype.hpp"

namespace fedring::tensor {

using Out = std::span<std::byte>;
using In = std::span<const std::byte>;

// `scale` and `add_scaled` are for floats. 16-bit floats are widened, and each result is rounded.

/// out = weight * in
void scale(Dtype dtype, Out out, In in, double weight);
/// out = base + weight * in
void add_scaled(Dtype dtype, Out out, In base, In in, double weight);
/// out = max(a, b)
void maximum(Dtype dtype, Out out, In a, In b);
/// Fills `out` with the type's lowest value, which changes no maximum.
void fill_lowest(Dtype dtype, Out out);

/// Copies straight to memory, without first reading `out` into the cache. That is quicker for a part of
/// something too large to stay in the cache. `out` and `in` must not overlap.
void copy_past_cache(Out out, In in);

/// Copies numbers of `dtype` into its wide type, exactly.
void widen(Dtype dtype, Out out, In in);
/// Copies numbers of the wide type into `dtype`, rounding to the nearest and ties to even.
void narrow(Dtype dtype, Out out, In in);

// The next three functions are for floats. `terms` and `mean` are of the wide type.

/// terms = after - before. Returns whether they are all finite.
[[nodiscard]] bool subtract(Dtype dtype, Out terms, In after, In before);
/// Writes what a trainer adds to a buffer's mean, by the rule in elements.hpp. Returns false if the buffer
/// has gained NaN or Inf.
[[nodiscard]] bool buffer_terms(Dtype dtype, Out terms, In after, In before);
/// Writes the buffer that follows from the mean of the trainers' `buffer_terms`.
void next_buffers(Dtype dtype, Out next, In mean, In before);

/// Integers are always finite.
[[nodiscard]] bool all_finite(Dtype dtype, In values);

/// How large some numbers are, and whether all are finite.
struct Extent {
  double largest = 0;  ///< The largest magnitude among the finite numbers.
  bool is_finite = true;

  void add(const Extent& part) { *this = {std::max(largest, part.largest), is_finite && part.is_finite}; }
};

/// For floats, in one pass.
[[nodiscard]] Extent extent_of(Dtype dtype, In values);

}  // namespace fedring::tensor
