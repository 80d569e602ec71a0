// A row's update, on the widest vectors that the processor has. The results are the same on every processor.
#pragma once

#include "table/schema.hpp"

namespace fedring::table {

/// `numbers` are a row's values and then its slots. `step` counts that row's own updates from 1.
void optimize(const job::RowOptimizer& optimizer, std::span<float> numbers, std::span<const float> gradient,
              std::uint64_t step);

}  // namespace fedring::table
