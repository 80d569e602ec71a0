#include "uplink/words.hpp"

#include <bit>
#include <limits>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "uplink/words.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedring::uplink::HWY_NAMESPACE {
namespace {

void add_or_subtract(std::span<Word> words, std::span<const Word> more, bool subtracts) {
  for (std::size_t i = 0; i < words.size(); ++i) words[i] += subtracts ? -more[i] : more[i];
}

/// Adding 1.5 * 2^52 rounds to a whole number, which is then in the lowest bits.
Word rounded(double value) { return static_cast<Word>(std::bit_cast<std::uint64_t>(value + 0x1.8p52)); }

template <class Float>
void quantize_as(tensor::In bytes, double factor, std::span<const double> noise, double deviation,
                 std::span<Word> words) {
  const auto* values = reinterpret_cast<const Float*>(bytes.data());
  if (noise.empty()) {
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = rounded(values[i] * factor);
  } else {
    for (std::size_t i = 0; i < words.size(); ++i)
      words[i] = rounded(values[i] * factor + noise[i] * deviation);
  }
}

void quantize(Dtype dtype, tensor::In values, double factor, std::span<const double> noise, double deviation,
              std::span<Word> words) {
  (dtype == Dtype::f64 ? quantize_as<double> : quantize_as<float>)(values, factor, noise, deviation, words);
}

template <class Float>
void dequantize_as(std::span<const Word> sums, double factor, std::int32_t limit, tensor::Out bytes) {
  auto* values = reinterpret_cast<Float*>(bytes.data());
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const auto sum = static_cast<std::int32_t>(sums[i]);
    const auto value = static_cast<Float>(sum * factor);
    values[i] = sum >= -limit && sum <= limit ? value : std::numeric_limits<Float>::quiet_NaN();
  }
}

void dequantize(std::span<const Word> sums, double factor, std::int32_t limit, Dtype dtype,
                tensor::Out values) {
  (dtype == Dtype::f64 ? dequantize_as<double> : dequantize_as<float>)(sums, factor, limit, values);
}

}  // namespace
}  // namespace fedring::uplink::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedring::uplink {
namespace {

HWY_EXPORT(add_or_subtract);
HWY_EXPORT(quantize);
HWY_EXPORT(dequantize);

}  // namespace

void add_or_subtract(std::span<Word> words, std::span<const Word> more, bool subtracts) {
  HWY_DYNAMIC_DISPATCH(add_or_subtract)(words, more, subtracts);
}

void quantize(Dtype dtype, tensor::In values, double factor, std::span<const double> noise, double deviation,
              std::span<Word> words) {
  HWY_DYNAMIC_DISPATCH(quantize)(dtype, values, factor, noise, deviation, words);
}

void dequantize(std::span<const Word> sums, double factor, std::int32_t limit, Dtype dtype,
                tensor::Out values) {
  HWY_DYNAMIC_DISPATCH(dequantize)(sums, factor, limit, dtype, values);
}

}  // namespace fedring::uplink
#endif
