// How to write an optimiser. An optimiser is a struct with these members:
//   name              its name in the job file;
//   keys()            its settings, each bound to a data member that holds the default;
//   moments()         the names of the numbers, at most two, that it keeps for each parameter;
//   formula<T>(step)  a function (x, input, first, second) -> the new x, which updates one parameter x.
//
// `step` counts from 1. `input` is the gradient or, for the aggregator's own optimisers, the mean delta.
// `first` and `second` are the moments in the order of moments(), and start at 0. An optimiser with one
// moment must keep it in `first`, whatever its name, because only the moments that it lists are stored.
//
// The parser, the checkpoints and the SIMD pass all follow from these members. A formula has no branch but a
// choice between values, so that the compiler can vectorise it. CONTRIBUTING.md lists the files that a new
// optimiser touches.
#pragma once

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "job/range.hpp"

namespace fedring::job {

struct Key {
  const char* name;
  double& value;
  Range range;
};

using Keys = std::vector<Key>;
using Moments = std::vector<std::string>;

inline constexpr Range learning_rates{0, 1e6, Range::End::excluded};
inline constexpr Range fractions{0, 1, Range::End::included, Range::End::excluded};
inline constexpr Range decays{0, 1e6};
inline constexpr Range epsilons{1e-30, 1};

}  // namespace fedring::job
