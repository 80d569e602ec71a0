// The arithmetic on single numbers that the kernels use, on the host and on a GPU.
//
// The 16-bit conversions have no branch, so that loops over them are vectorised, and make no fp32 denormal,
// so that a thread that flushes those gets the same results.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#ifdef __CUDACC__
#define FEDRING_ELEMENT __host__ __device__ __forceinline__
#else
#define FEDRING_ELEMENT [[gnu::always_inline]] inline
#endif

namespace fedring::tensor {

/// The upper half of an fp32.
struct Bfloat16 {
  static constexpr std::uint16_t exponent_bits = 0x7F80;

  FEDRING_ELEMENT static float widen(std::uint16_t bits) {
    return std::bit_cast<float>(std::uint32_t{bits} << 16U);
  }

  FEDRING_ELEMENT static std::uint16_t narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7FFF'FFFFU) > 0x7F80'0000U;
    const std::uint32_t rounded = bits + 0x7FFFU + ((bits >> 16U) & 1U);
    return static_cast<std::uint16_t>((is_nan ? bits | 0x40'0000U : rounded) >> 16U);
  }
};

/// IEEE 754 binary16.
struct Float16 {
  static constexpr std::uint16_t exponent_bits = 0x7C00;
  static constexpr std::uint32_t rebias = (127U - 15U) << 23U;
  static constexpr std::uint32_t dropped_bits = 13;

  FEDRING_ELEMENT static float widen(std::uint16_t bits) {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    const std::uint32_t normal = (magnitude << dropped_bits) + (magnitude >= exponent_bits ? 2 : 1) * rebias;
    const auto tiny =
        std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
    return std::bit_cast<float>((bits & 0x8000U) << 16U | (magnitude < 0x400U ? tiny : normal));
  }

  FEDRING_ELEMENT static std::uint16_t narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7FFF'FFFFU;
    const std::uint32_t normal =
        (magnitude - rebias + 0xFFFU + ((magnitude >> dropped_bits) & 1U)) >> dropped_bits;
    // Next to 0.5 the floats are 2^-24 apart, as the subnormal halves are, so the addition does the rounding.
    const std::uint32_t tiny = bits_of(std::bit_cast<float>(magnitude) + 0.5F) - bits_of(0.5F);
    const std::uint32_t huge = magnitude > 0x7F80'0000U ? 0x7E00U : exponent_bits;
    const std::uint32_t fitting = magnitude < bits_of(0x1p-14F) ? tiny : normal;
    return static_cast<std::uint16_t>((bits >> 16U & 0x8000U) |
                                      (magnitude < bits_of(0x1p16F) ? fitting : huge));
  }

 private:
  FEDRING_ELEMENT static std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
};

template <class Float>
FEDRING_ELEMENT bool is_finite(Float value) {
  return value >= std::numeric_limits<Float>::lowest() && value <= std::numeric_limits<Float>::max();
}

// A buffer's element is averaged as a delta, so that a constant element stays exactly as it is. That will not
// do for an element that starts at Inf, as a running minimum does. Nor will it do for a 16-bit element, where
// a rounded delta could make a variance negative. Those two are averaged as values. A term of Inf means "keep
// the old value", which serves masks.

template <class Float>
FEDRING_ELEMENT Float buffer_term(Float after, Float before, bool is_half) {
  if (!is_finite(after)) return std::numeric_limits<Float>::infinity();
  return is_half || !is_finite(before) ? after : after - before;
}

template <class Float>
FEDRING_ELEMENT bool buffer_gains_non_finite(Float after, Float before) {
  return !is_finite(after) && is_finite(before);
}

template <class Float>
FEDRING_ELEMENT Float next_buffer(Float mean_term, Float before, bool is_half) {
  if (!is_finite(mean_term)) return before;
  return is_half || !is_finite(before) ? mean_term : before + mean_term;
}

/// These terms add up, in any order, to a number that changes if any one word does.
FEDRING_ELEMENT std::uint64_t fingerprint_term(std::uint32_t word, std::uint64_t index) {
  return std::uint64_t{word} * (static_cast<std::uint32_t>(index) * 0x9E37'79B2U + 1U);
}

}  // namespace fedring::tensor
