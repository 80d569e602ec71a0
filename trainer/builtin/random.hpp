// Random numbers that are the same at every site. The standard library's distributions and its shuffle differ
// between implementations, so Boost's are used on top of the standard engine.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <string_view>

namespace fedring::builtin {

class Random {
 public:
  /// Different purposes give unrelated streams.
  Random(std::uint64_t seed, std::string_view purpose);

  float uniform(float low, float high);
  double gamma(double shape);
  void shuffle(std::span<std::uint32_t> items);

 private:
  std::mt19937_64 engine_;
};

}  // namespace fedring::builtin
