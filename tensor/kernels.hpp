// Element-wise passes over fp32 spans of equal length, on the widest vectors that the processor has.
// Each rounds as the plain scalar expression does, so results are the same on every processor.
// An output may be one of the inputs. Any thread may call these.
#pragma once

#include <span>

namespace fedring::tensor {

/// out = weight * in
void scale(std::span<float> out, std::span<const float> in, float weight);

/// out = base + weight * in
void add_scaled(std::span<float> out, std::span<const float> base, std::span<const float> in, float weight);

/// out = max(a, b)
void maximum(std::span<float> out, std::span<const float> a, std::span<const float> b);

/// out = a - b. Returns whether all of `out` is finite.
[[nodiscard]] bool subtract(std::span<float> out, std::span<const float> a, std::span<const float> b);

[[nodiscard]] bool all_finite(std::span<const float> values);

}  // namespace fedring::tensor
