// The formats that round each number: bf16, and int8 with a scale for each block.
#include <algorithm>
#include <bit>
#include <limits>

#include "tensor/elements.hpp"
#include "update/codecs/format.hpp"

namespace fedring::update::codecs {
namespace {

constexpr float int8_steps = 127;

void encode_bf16(tensor::Out encoded, std::span<const float> values) {
  for (std::size_t i = 0; i < values.size(); ++i)
    store(encoded.data() + 2 * i, tensor::Bfloat16::narrow(values[i]));
}

void decode_bf16(std::span<float> values, tensor::In encoded) {
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = tensor::Bfloat16::widen(load<std::uint16_t>(encoded.data() + 2 * i));
}

// Magnitudes are compared as integers, among which NaN is the largest, so a NaN shows in the scale.
void encode_int8(tensor::Out encoded, std::span<const float> values) {
  std::int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & INT32_MAX);
  const float scale = std::bit_cast<float>(largest) / int8_steps;
  const bool too_small = scale < std::numeric_limits<float>::min();
  store(encoded.data(), too_small ? 0 : scale);
  std::byte* steps = encoded.data() + sizeof scale;
  if (too_small || !tensor::is_finite(scale)) return static_cast<void>(std::memset(steps, 0, values.size()));
  constexpr float rounder = 0x1.8p23F;  // Floats of this size are whole numbers.
  const float inverse = 1 / scale;
  for (std::size_t i = 0; i < values.size(); ++i)
    store(steps + i, static_cast<std::int8_t>(values[i] * inverse + rounder - rounder));
}

void decode_int8(std::span<float> values, tensor::In encoded) {
  const auto scale = load<float>(encoded.data());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = scale * static_cast<float>(load<std::int8_t>(encoded.data() + sizeof scale + i));
}

}  // namespace

constexpr Format bf16{256, [](std::size_t count) { return 2 * count; }, encode_bf16, decode_bf16};
constexpr Format int8{256, [](std::size_t count) { return sizeof(float) + count; }, encode_int8, decode_int8};

}  // namespace fedring::update::codecs
