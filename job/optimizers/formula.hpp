// An optimiser is a struct with
//   name       as the job file has it;
//   keys()     its settings, whose members hold the defaults;
//   moments()  the names of the numbers, at most two, that it keeps for each parameter. They start at 0;
//   formula<T>(step), from step 1, which gives the update of one parameter x: (x, input, m, v) -> the new x.
// The input is the gradient or, for the aggregator's own optimisers, the mean change.
//
// The parser, the checkpoints and the SIMD pass follow from that. A formula has no branch but a choice
// between values, so that the compiler can vectorise it. To add one, list it in job/optimizers.hpp.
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
