// The types and the kinds of tensors. This header is public.
#pragma once

#include <cstdint>
#include <type_traits>

namespace fedring {

/// Widest first, and 16-bit floats before 16-bit integers. Tensors that are packed in this order are aligned,
/// also when those floats are widened.
enum class Dtype : std::uint8_t { f64, i64, u64, f32, i32, u32, f16, bf16, i16, u16, i8, u8, boolean };

template <class Number>
  requires std::is_arithmetic_v<Number> && (sizeof(Number) <= 8)
constexpr Dtype dtype_of() {
  using enum Dtype;
  constexpr auto size = sizeof(Number);
  if (std::is_same_v<Number, bool>) return boolean;
  if (std::is_floating_point_v<Number>) return size == 8 ? f64 : size == 4 ? f32 : f16;
  if (std::is_signed_v<Number>) return size == 8 ? i64 : size == 4 ? i32 : size == 2 ? i16 : i8;
  return size == 8 ? u64 : size == 4 ? u32 : size == 2 ? u16 : u8;
}

/// What a round does with a tensor. A single integer or boolean that travels takes the maximum over the
/// trainers, and an array of them takes the values of the trainer with the most samples.
enum class Kind : std::uint8_t {
  parameter,  ///< Its delta goes through the aggregator's optimiser.
  buffer,     ///< It takes the sample-weighted mean, and has no gradient.
  frozen,     ///< It keeps its initial value, and travels only to a trainer that has another.
  local,      ///< It never leaves its trainer.
};

}  // namespace fedring
