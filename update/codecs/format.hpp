// A *format* says how one block of fp32 numbers is encoded. update/codec.cpp cuts a section into such blocks.
// docs/internals/protocol.md gives the bytes of each format.
#pragma once

#include <cstring>
#include <span>

#include "tensor/kernels.hpp"

namespace fedring::update::codecs {

/// A block has from 1 to `block_numbers` numbers, and `encoded` has `bytes_for` that many.
struct Format {
  std::size_t block_numbers = 0;
  std::size_t (*bytes_for)(std::size_t count) = nullptr;
  /// If `values` hold NaN or Inf, so do the decoded numbers.
  void (*encode)(tensor::Out encoded, std::span<const float> values) = nullptr;
  /// Stays within `values` whatever the bytes are.
  void (*decode)(std::span<float> values, tensor::In encoded) = nullptr;
  /// Null if all bytes are valid.
  bool (*is_well_formed)(tensor::In encoded, std::size_t count) = nullptr;
};

extern const Format bf16;
extern const Format int8;
extern const Format int4;
extern const Format topk;
extern const Format topk_int8;

// Encoded numbers are not aligned.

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

}  // namespace fedring::update::codecs
