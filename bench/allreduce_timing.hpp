// How every contender's allreduce is timed and checked.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

namespace fedring::bench {

/// The mean seconds of a call in each of a few batches of calls, after one batch to warm up.
inline std::vector<double> time_batches(std::size_t bytes, const std::function<void()>& allreduce) {
  constexpr int batches = 5;
  const std::size_t calls = std::clamp<std::size_t>((std::size_t{32} << 20U) / bytes, 2, 32);
  std::vector<double> times;
  for (int batch = 0; batch <= batches; ++batch) {
    const auto began = std::chrono::steady_clock::now();
    for (std::size_t call = 0; call < calls; ++call) allreduce();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
    if (batch > 0) times.push_back(took.count() / static_cast<double>(calls));
  }
  return times;
}

inline void require_all(std::span<const float> values, float expected) {
  if (!std::ranges::all_of(values, [expected](float value) { return std::abs(value - expected) < 1e-5; }))
    throw std::runtime_error("the result of an allreduce is wrong");
}

}  // namespace fedring::bench
