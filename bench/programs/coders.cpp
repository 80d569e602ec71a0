// Prints how many GB of fp32 each codec encodes and decodes in a second on one core, and fails below the
// target. Encoding includes making the residual, and decoding includes the check that a peer's bytes get.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <vector>

#include "update/codec.hpp"

namespace {

using namespace fedring;
using update::Codec;
using Floats = std::vector<float>;
using Clock = std::chrono::steady_clock;

constexpr std::size_t delta_numbers = std::size_t{16} << 20U;  // More than the caches hold.
constexpr std::size_t passes = 7;
constexpr double target = 1;

struct Speeds {
  double encode = 0;
  double decode = 0;
};

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

Speeds measure(Codec codec, const Floats& delta) {
  const update::EncodedSection numbers{{Dtype::f32, Kind::parameter, 0, sizeof(float) * delta.size()}, codec};
  const auto speed_since = [&](Clock::time_point start) {
    return static_cast<double>(numbers.bytes) /
           std::chrono::duration<double, std::nano>(Clock::now() - start).count();
  };
  std::vector<std::byte> encoded(encoded_bytes_of(numbers));
  std::vector<double> encoding(passes);
  std::vector<double> decoding(passes);
  Floats values;
  for (std::size_t pass = 0; pass < passes; ++pass) {
    values = delta;
    const tensor::Out bytes = std::as_writable_bytes(std::span(values));
    Clock::time_point start = Clock::now();
    encode(numbers, encoded, bytes);
    encoding[pass] = speed_since(start);
    start = Clock::now();
    if (!is_well_formed(numbers, encoded)) return {};
    decode(numbers, bytes, encoded);
    decoding[pass] = speed_since(start);
  }
  return {median_of(encoding), median_of(decoding)};
}

Floats delta_of(std::string_view kind) {
  Floats delta(delta_numbers, kind == "constant" ? 0.5F : 0.0F);
  if (kind == "zeros" || kind == "constant") return delta;
  std::mt19937 random(delta.size());
  std::normal_distribution<float> normal;
  for (std::size_t i = 0; i < delta.size(); ++i) {
    // A few large columns put the largest numbers into few of the selection's groups, which is its worst
    // case.
    delta[i] = normal(random) * (kind == "columns" && i % 256 < 60 ? 100.0F : 1.0F);
  }
  return delta;
}

}  // namespace

int main() try {
  const auto codecs = {std::pair("bf16", Codec::bf16), std::pair("int8", Codec::int8),
                       std::pair("int4", Codec::int4), std::pair("topk, up", Codec::topk),
                       std::pair("topk, down", Codec::topk_int8)};
  bool is_short = false;
  fmt::print("{:<10}{:<12}{:>14}{:>14}\n", "delta", "codec", "encode, GB/s", "decode, GB/s");
  for (const char* kind : {"normal", "columns", "constant", "zeros"}) {
    const Floats delta = delta_of(kind);
    for (const auto& [name, codec] : codecs) {
      const Speeds speeds = measure(codec, delta);
      is_short = is_short || std::min(speeds.encode, speeds.decode) < target;
      fmt::print("{:<10}{:<12}{:>14.1f}{:>14.1f}\n", kind, name, speeds.encode, speeds.decode);
    }
  }
  return is_short ? 1 : 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
