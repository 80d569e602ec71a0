#include "trainer/builtin/random.hpp"

#include <fmt/core.h>

#include <boost/random/gamma_distribution.hpp>
#include <boost/random/uniform_int_distribution.hpp>
#include <boost/random/uniform_real_distribution.hpp>

#include "tensor/hash.hpp"

namespace fedring::builtin {
namespace {

std::uint64_t mix(std::uint64_t seed, std::string_view purpose) {
  const std::string text = fmt::format("{} {}", seed, purpose);
  return tensor::hash(std::as_bytes(std::span(text)));
}

}  // namespace

Random::Random(std::uint64_t seed, std::string_view purpose) : engine_(mix(seed, purpose)) {}

float Random::uniform(float low, float high) {
  return boost::random::uniform_real_distribution<float>(low, high)(engine_);
}

double Random::gamma(double shape) { return boost::random::gamma_distribution<double>(shape)(engine_); }

void Random::shuffle(std::span<std::uint32_t> items) {
  for (std::size_t left = items.size(); left > 1; --left) {
    std::swap(items[left - 1],
              items[boost::random::uniform_int_distribution<std::size_t>(0, left - 1)(engine_)]);
  }
}

}  // namespace fedring::builtin
