// E3M0, from Streaming DiLoCo (arXiv 2501.18512). A block's scale m is its largest magnitude, and each number
// becomes the nearest of the levels 0 and ±m / 2^k, for k from 0 to 6. A tie goes to the larger magnitude.
//
// A number's *nibble* has the sign in its top bit, and below that an exponent: 7 - k, or 0 for the level 0.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "tensor/elements.hpp"
#include "update/codecs/format.hpp"

// The loops are plain. Highway has the compiler vectorise them once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "update/codecs/int4.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedring::update::codecs::HWY_NAMESPACE {
namespace {

constexpr std::size_t int4_block = 256;
constexpr int fraction_bits = 23;
constexpr int top_exponent = 7;
constexpr int sign_bit = 8;
/// Below this scale, the border between 0 and the lowest level would not be a normal float.
constexpr float smallest_scale = 0x1p-119F;

using Nibbles = std::array<std::uint8_t, int4_block>;

/// Magnitudes have the order of their bits, and Inf and NaN come after all others.
std::int32_t magnitude_bits(float value) { return std::bit_cast<std::int32_t>(value) & INT32_MAX; }

/// The least float that is at least as near to `scale` as to half of `scale`.
std::int32_t top_border_of(float scale) {
  const double exact = 0.75 * scale;
  const auto rounded = static_cast<float>(exact);
  return magnitude_bits(rounded) + (rounded < exact ? 1 : 0);
}

// Each border between two levels is half of the border above. So the difference of a magnitude's bits from
// the top border's bits counts the levels, with no division that could round.
void round_to_levels(std::uint8_t* nibbles, std::span<const float> values, float scale) {
  const std::int32_t top_border = top_border_of(scale);
  const std::int32_t zero_border = magnitude_bits(scale) - (top_exponent << fraction_bits);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::int32_t magnitude = magnitude_bits(values[i]);
    const std::int32_t exponent = std::max(top_exponent + ((magnitude - top_border) >> fraction_bits), 1);
    const std::int32_t sign = std::bit_cast<std::int32_t>(values[i]) >> 31 & sign_bit;
    nibbles[i] = static_cast<std::uint8_t>(magnitude < zero_border ? 0 : sign | exponent);
  }
}

void encode_int4(tensor::Out encoded, std::span<const float> values) {
  std::int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, magnitude_bits(value));
  const float scale = largest < magnitude_bits(smallest_scale) ? 0 : std::bit_cast<float>(largest);
  store(encoded.data(), scale);
  Nibbles nibbles{};
  if (scale != 0 && tensor::is_finite(scale)) round_to_levels(nibbles.data(), values, scale);
  const tensor::Out pairs = encoded.subspan(sizeof scale);
  for (std::size_t i = 0; i < pairs.size(); ++i)
    pairs[i] = static_cast<std::byte>(nibbles[2 * i] | nibbles[2 * i + 1] << 4U);
}

// A scale that is NaN or Inf makes NaN of the level 0 too.
void decode_int4(std::span<float> values, tensor::In encoded) {
  const auto scale = load<float>(encoded.data());
  const tensor::In pairs = encoded.subspan(sizeof scale);
  Nibbles nibbles{};
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    nibbles[2 * i] = static_cast<std::uint8_t>(pairs[i]) & 0xFU;
    nibbles[2 * i + 1] = static_cast<std::uint8_t>(pairs[i]) >> 4U;
  }
  constexpr std::uint32_t bias = 127 - top_exponent;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint32_t nibble = nibbles[i];
    const std::uint32_t level = (nibble & sign_bit) << 28U | ((nibble & top_exponent) + bias)
                                                                 << fraction_bits;
    values[i] = scale * std::bit_cast<float>(nibble == 0 ? 0 : level);
  }
}

bool is_int4(tensor::In encoded, std::size_t count) {
  if (std::signbit(load<float>(encoded.data()))) return false;
  if (count % 2 == 1 && (encoded.back() >> 4U) != std::byte{}) return false;
  std::uint8_t has_negative_zero = 0;
  for (const std::byte pair : encoded.subspan(sizeof(float))) {
    has_negative_zero |= static_cast<std::uint8_t>((pair & std::byte{0x0F}) == std::byte{0x08});
    has_negative_zero |= static_cast<std::uint8_t>((pair & std::byte{0xF0}) == std::byte{0x80});
  }
  return has_negative_zero == 0;
}

}  // namespace
}  // namespace fedring::update::codecs::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedring::update::codecs {
namespace {

HWY_EXPORT(encode_int4);
HWY_EXPORT(decode_int4);
HWY_EXPORT(is_int4);

}  // namespace

constexpr Format int4{
    HWY_NAMESPACE::int4_block, [](std::size_t count) { return sizeof(float) + (count + 1) / 2; },
    [](tensor::Out encoded, std::span<const float> values) {
      HWY_DYNAMIC_DISPATCH(encode_int4)(encoded, values);
    },
    [](std::span<float> values, tensor::In encoded) { HWY_DYNAMIC_DISPATCH(decode_int4)(values, encoded); },
    [](tensor::In encoded, std::size_t count) { return HWY_DYNAMIC_DISPATCH(is_int4)(encoded, count); }};

}  // namespace fedring::update::codecs
#endif
