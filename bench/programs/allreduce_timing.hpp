// How every contender's allreduce is timed and checked.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <span>
#include <stdexcept>

namespace fedring::bench {

inline constexpr int batches = 5;

/// The mean seconds of a call, after one more to warm up and to bring the ranks level.
inline double time_batch(std::size_t bytes, const std::function<void()>& allreduce) {
  const std::size_t calls = std::clamp<std::size_t>((std::size_t{32} << 20U) / bytes, 1, 16);
  allreduce();
  const auto began = std::chrono::steady_clock::now();
  for (std::size_t call = 0; call < calls; ++call) allreduce();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
  return took.count() / static_cast<double>(calls);
}

inline void require_all(std::span<const float> values, float expected) {
  if (!std::ranges::all_of(values, [expected](float value) { return std::abs(value - expected) < 1e-5; }))
    throw std::runtime_error("the result of an allreduce is wrong");
}

}  // namespace fedring::bench
