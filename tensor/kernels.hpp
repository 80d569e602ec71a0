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

// The first two are for floats. 16-bit ones are widened, and each result is rounded.

/// out = weight * in
void scale(Dtype dtype, Out out, In in, double weight);
/// out = base + weight * in
void add_scaled(Dtype dtype, Out out, In base, In in, double weight);
/// out = max(a, b)
void maximum(Dtype dtype, Out out, In a, In b);
/// Fills `out` with what changes no maximum.
void fill_lowest(Dtype dtype, Out out);

/// Copies straight to memory, without first reading `out` into the cache. That is quicker for a part of
/// something too large to stay there. The two must not overlap.
void copy_past_cache(Out out, In in);

/// Copies numbers of `dtype` into its wide type, exactly.
void widen(Dtype dtype, Out out, In in);
/// Copies them back, rounding to the nearest and ties to even.
void narrow(Dtype dtype, Out out, In in);

// These three are for floats. `terms` and `mean` are of the wide type.

/// terms = after - before. Returns whether they are all finite.
[[nodiscard]] bool subtract(Dtype dtype, Out terms, In after, In before);
/// What a trainer adds to a buffer's mean, by the rule in elements.hpp. Returns false if it has gained NaN or
/// Inf.
[[nodiscard]] bool buffer_terms(Dtype dtype, Out terms, In after, In before);
/// The buffer that follows from the mean of those terms.
void next_buffers(Dtype dtype, Out next, In mean, In before);

/// Integers always are.
[[nodiscard]] bool all_finite(Dtype dtype, In values);

struct Extent {
  double largest = 0;  ///< The largest magnitude among the finite numbers.
  bool is_finite = true;

  void add(const Extent& part) { *this = {std::max(largest, part.largest), is_finite && part.is_finite}; }
};

/// For floats, in one pass.
[[nodiscard]] Extent extent_of(Dtype dtype, In values);

}  // namespace fedring::tensor
