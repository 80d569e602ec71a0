// A row's update, on the widest vectors that the processor has. The results are the same on every one.
#pragma once

#include "table/schema.hpp"

namespace fedring::table {

/// `numbers` are a row's values and then its slots, and `step` counts its own updates from 1.
void optimize(const job::RowOptimizer& optimizer, std::span<float> numbers, std::span<const float> gradient,
              std::uint64_t step);

}  // namespace fedring::table
