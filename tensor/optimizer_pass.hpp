// One pass that applies an optimiser's formula to parameters and their moments. The pass is inlined, and so
// vectorised for its caller's instruction set. The results are the same on every instruction set.
#pragma once

#include <array>

#include "tensor/kernels.hpp"

namespace fedring::tensor {

/// Numbers before and after a step. The two spans are the same, or do not overlap at all.
struct Moving {
  In before;
  Out after;
};

struct OptimizerPass {
  Dtype dtype = Dtype::f32;  ///< Or f64.
  std::uint64_t step = 0;    ///< Counted from 1.
  In input;
  Moving values;
  std::array<Moving, 2> moments;  ///< Empty if the optimiser does not keep them.
};

template <class T, std::size_t Moments, class Formula>
[[gnu::always_inline]] inline void sweep(const Formula formula, const OptimizerPass& pass) {
  const auto from = [](In bytes) { return reinterpret_cast<const T*>(bytes.data()); };
  const auto to = [](Out bytes) { return reinterpret_cast<T*>(bytes.data()); };
  const std::array in{from(pass.input), from(pass.values.before), from(pass.moments[0].before),
                      from(pass.moments[1].before)};
  const std::array out{to(pass.values.after), to(pass.moments[0].after), to(pass.moments[1].after)};
  const std::size_t count = pass.input.size() / sizeof(T);
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) {
    T m = Moments > 0 ? in[2][i] : 0;
    T v = Moments > 1 ? in[3][i] : 0;
    out[0][i] = formula(in[1][i], in[0][i], m, v);
    if constexpr (Moments > 0) out[1][i] = m;
    if constexpr (Moments > 1) out[2][i] = v;
  }
}

template <class T, class Optimizer>
[[gnu::always_inline]] inline void optimize_as(const Optimizer& optimizer, const OptimizerPass& pass) {
  const auto formula = optimizer.template formula<T>(pass.step);
  if (pass.moments[0].after.empty()) return sweep<T, 0>(formula, pass);
  if (pass.moments[1].after.empty()) return sweep<T, 1>(formula, pass);
  sweep<T, 2>(formula, pass);
}

}  // namespace fedring::tensor
