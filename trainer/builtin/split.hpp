// Shares one data set among trainers, for trials. Each trainer works out the same split by itself.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "job/job.hpp"

namespace fedring::builtin {

struct Share {
  std::size_t index = 0;
  std::size_t of = 1;
};

/// Returns the rows of one share, in order. Every row is in exactly one share. IID shares are of equal size.
/// With Dirichlet, each class is cut by proportions of its own, so shares differ in size and in their mix of
/// classes.
std::vector<std::uint32_t> split(std::span<const std::uint32_t> labels, const job::Split& how, Share share,
                                 std::uint64_t seed);

}  // namespace fedring::builtin
