#include "update/codec.hpp"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>

#include "tensor/elements.hpp"

namespace fedring::update {
namespace {

constexpr std::size_t block_numbers = 256;
constexpr float steps = 127;

template <class T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void store(std::byte* bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

struct Bf16 {
  static std::size_t bytes_for(std::size_t count) { return 2 * count; }

  template <class T>
  static void encode(std::byte* encoded, const T* values, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i)
      store(encoded + 2 * i, tensor::Bfloat16::narrow(static_cast<float>(values[i])));
  }

  template <class T>
  static void decode(T* values, const std::byte* encoded, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i)
      values[i] = tensor::Bfloat16::widen(load<std::uint16_t>(encoded + 2 * i));
  }
};

struct Int8 {
  static std::size_t bytes_for(std::size_t count) { return sizeof(float) + count; }

  // Magnitudes are compared as integers, among which NaN is the largest, so a NaN shows in the scale.
  template <class T>
  static void encode(std::byte* encoded, const T* values, std::size_t count) {
    std::int32_t largest = 0;
    for (std::size_t i = 0; i < count; ++i)
      largest = std::max(largest, std::bit_cast<std::int32_t>(static_cast<float>(values[i])) & INT32_MAX);
    const float scale = std::bit_cast<float>(largest) / steps;
    const bool too_small = scale < std::numeric_limits<float>::min();
    store(encoded, too_small ? 0 : scale);
    encoded += sizeof scale;
    if (too_small || !tensor::is_finite(scale)) return static_cast<void>(std::memset(encoded, 0, count));
    constexpr float rounder = 0x1.8p23F;  // Floats of this size are whole numbers.
    const float inverse = 1 / scale;
    for (std::size_t i = 0; i < count; ++i)
      store(encoded + i,
            static_cast<std::int8_t>(static_cast<float>(values[i]) * inverse + rounder - rounder));
  }

  template <class T>
  static void decode(T* values, const std::byte* encoded, std::size_t count) {
    const auto scale = load<float>(encoded);
    for (std::size_t i = 0; i < count; ++i)
      values[i] = scale * static_cast<float>(load<std::int8_t>(encoded + sizeof scale + i));
  }
};

struct Block {
  std::size_t first = 0;  // An index among the section's numbers.
  std::size_t count = 0;
  std::size_t encoded_offset = 0;
};

/// Calls `pass(format, scratch, block)`, with room in `scratch` for a block in the wide type.
template <class Pass>
void each_block(const EncodedSection& numbers, Pass pass) {
  assert(numbers.is_compressed() && tensor::is_float(numbers.dtype));
  const auto sweep = [&]<class Format, class T>(Format format, T /*of the wide type*/) {
    const std::size_t start = numbers.offset / tensor::size_of(numbers.dtype);
    const std::size_t total = numbers.bytes / tensor::size_of(numbers.dtype);
    std::array<T, block_numbers> scratch{};
    for (Block block; block.first < total; block.first += block.count) {
      block.count = std::min(block_numbers - (start + block.first) % block_numbers, total - block.first);
      pass(format, std::span(scratch).first(block.count), block);
      block.encoded_offset += Format::bytes_for(block.count);
    }
  };
  const auto in = [&](auto format) {
    numbers.dtype == Dtype::f64 ? sweep(format, 0.0) : sweep(format, 0.0F);
  };
  numbers.codec == Codec::bf16 ? in(Bf16{}) : in(Int8{});
}

}  // namespace

Codec codec_for(const tensor::Section& section, Codec wanted) {
  if (wanted == Codec::masked)
    return section.kind != Kind::frozen && tensor::is_float(section.dtype) ? wanted : Codec::raw;
  if (section.kind != Kind::parameter || !tensor::is_float(section.dtype)) return Codec::raw;
  return wanted == Codec::bf16 && tensor::size_of(section.dtype) == 2 ? Codec::raw : wanted;
}

std::uint64_t encoded_bytes_of(const EncodedSection& numbers) {
  if (numbers.codec == Codec::raw || numbers.bytes == 0) return numbers.bytes;
  const std::uint64_t start = numbers.offset / tensor::size_of(numbers.dtype);
  const std::uint64_t count = numbers.bytes / tensor::size_of(numbers.dtype);
  if (numbers.codec == Codec::bf16) return Bf16::bytes_for(count);
  if (numbers.codec == Codec::masked) return count * sizeof(std::uint32_t);
  const std::uint64_t blocks = (start + count - 1) / block_numbers - start / block_numbers + 1;
  return blocks * Int8::bytes_for(0) + count;
}

void encode(const EncodedSection& numbers, tensor::Out encoded, tensor::Out values) {
  each_block(numbers, [&]<class T>(auto format, std::span<T> kept, const Block& block) {
    T* own = reinterpret_cast<T*>(values.data()) + block.first;
    format.encode(&encoded[block.encoded_offset], own, block.count);
    format.decode(kept.data(), &encoded[block.encoded_offset], block.count);
    for (std::size_t i = 0; i < block.count; ++i) own[i] -= kept[i];
  });
}

void decode(const EncodedSection& numbers, tensor::Out values, tensor::In encoded) {
  each_block(numbers, [&]<class T>(auto format, std::span<T>, const Block& block) {
    format.decode(reinterpret_cast<T*>(values.data()) + block.first, &encoded[block.encoded_offset],
                  block.count);
  });
}

void add_decoded(const EncodedSection& numbers, tensor::Out next, tensor::In before, tensor::In encoded) {
  const std::size_t size = tensor::size_of(numbers.dtype);
  std::array<double, block_numbers> room{};
  each_block(numbers, [&](auto format, auto delta, const Block& block) {
    format.decode(delta.data(), &encoded[block.encoded_offset], block.count);
    const tensor::Out sum = std::as_writable_bytes(std::span(room)).first(delta.size_bytes());
    tensor::widen(numbers.dtype, sum, before.subspan(block.first * size, block.count * size));
    tensor::add_scaled(tensor::wide(numbers.dtype), sum, sum, std::as_bytes(delta), 1);
    tensor::narrow(numbers.dtype, next.subspan(block.first * size, block.count * size), sum);
  });
}

tensor::Extent extent_of_decoded(const EncodedSection& numbers, tensor::In encoded) {
  tensor::Extent extent;
  each_block(numbers, [&](auto format, auto values, const Block& block) {
    format.decode(values.data(), &encoded[block.encoded_offset], block.count);
    extent.add(tensor::extent_of(tensor::wide(numbers.dtype), std::as_bytes(values)));
  });
  return extent;
}

}  // namespace fedring::update
