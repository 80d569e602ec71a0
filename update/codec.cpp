#include "update/codec.hpp"

#include <algorithm>
#include <array>
#include <cassert>

#include "update/codecs/format.hpp"

namespace fedring::update {
namespace {

using codecs::Format;

const Format& format_of(const EncodedSection& numbers) {
  assert(numbers.is_compressed() && tensor::is_float(numbers.dtype));
  switch (numbers.codec) {  // clang-format off
    case Codec::bf16: return codecs::bf16;
    case Codec::int4: return codecs::int4;
    case Codec::topk: return codecs::topk;
    case Codec::topk_int8: return codecs::topk_int8;
    default: return codecs::int8;
  }  // clang-format on
}

struct Block {
  std::size_t first = 0;  // An index among the section's numbers.
  std::size_t count = 0;
  std::size_t encoded_offset = 0;
  std::size_t encoded_bytes = 0;

  template <class Byte>
  [[nodiscard]] std::span<Byte> in(std::span<Byte> encoded) const {
    return encoded.subspan(encoded_offset, encoded_bytes);
  }
};

/// Calls `pass(format, block)` for each block.
template <class Pass>
void each_block(const EncodedSection& numbers, Pass pass) {
  const Format& format = format_of(numbers);
  const std::size_t total = numbers.bytes / tensor::size_of(numbers.dtype);
  std::size_t skipped = numbers.offset / tensor::size_of(numbers.dtype) % format.block_numbers;
  for (Block block; block.first < total; block.first += block.count, skipped = 0) {
    block.count = std::min(format.block_numbers - skipped, total - block.first);
    block.encoded_offset += block.encoded_bytes;
    block.encoded_bytes = format.bytes_for(block.count);
    pass(format, block);
  }
}

/// Calls `pass(decoded, block)` for each block. Formats decode to fp32, whatever the numbers' type is.
template <class Pass>
void each_decoded_block(const EncodedSection& numbers, tensor::In encoded, Pass pass) {
  std::array<float, chunk_numbers> room;
  each_block(numbers, [&](const Format& format, const Block& block) {
    const std::span decoded = std::span(room).first(block.count);
    format.decode(decoded, block.in(encoded));
    pass(decoded, block);
  });
}

template <class T>
std::span<T> numbers_of(tensor::Out values, const Block& block) {
  return {reinterpret_cast<T*>(values.data()) + block.first, block.count};
}

template <class T>
void encode_as(const EncodedSection& numbers, tensor::Out encoded, tensor::Out values) {
  std::array<float, chunk_numbers> room;
  each_block(numbers, [&](const Format& format, const Block& block) {
    const std::span own = numbers_of<T>(values, block);
    const std::span floats = std::span(room).first(block.count);
    if constexpr (std::same_as<T, float>) {
      format.encode(block.in(encoded), own);
    } else {
      std::ranges::transform(own, floats.begin(), [](T value) { return static_cast<float>(value); });
      format.encode(block.in(encoded), floats);
    }
    format.decode(floats, block.in(encoded));
    for (std::size_t i = 0; i < block.count; ++i) own[i] -= floats[i];
  });
}

template <class Wide>
void add_decoded_as(const EncodedSection& numbers, tensor::Out next, tensor::In before, tensor::In encoded) {
  const std::size_t size = tensor::size_of(numbers.dtype);
  std::array<Wide, chunk_numbers> room;
  each_decoded_block(numbers, encoded, [&](std::span<const float> delta, const Block& block) {
    const tensor::Out sum = std::as_writable_bytes(std::span(room).first(block.count));
    tensor::widen(numbers.dtype, sum, before.subspan(block.first * size, block.count * size));
    for (std::size_t i = 0; i < block.count; ++i) room[i] += delta[i];
    tensor::narrow(numbers.dtype, next.subspan(block.first * size, block.count * size), sum);
  });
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
  if (numbers.codec == Codec::masked) return count * sizeof(std::uint32_t);
  const Format& format = format_of(numbers);
  const std::uint64_t whole = format.block_numbers;
  const std::uint64_t head = std::min(whole - start % whole, count);
  const std::uint64_t tail = (count - head) % whole;
  return format.bytes_for(head) + (count - head) / whole * format.bytes_for(whole) +
         (tail == 0 ? 0 : format.bytes_for(tail));
}

void encode(const EncodedSection& numbers, tensor::Out encoded, tensor::Out values) {
  (numbers.dtype == Dtype::f64 ? encode_as<double> : encode_as<float>)(numbers, encoded, values);
}

bool is_well_formed(const EncodedSection& numbers, tensor::In encoded) {
  if (encoded.size() != encoded_bytes_of(numbers)) return false;
  if (format_of(numbers).is_well_formed == nullptr) return true;
  bool all_are = true;
  each_block(numbers, [&](const Format& format, const Block& block) {
    all_are = all_are && format.is_well_formed(block.in(encoded), block.count);
  });
  return all_are;
}

void decode(const EncodedSection& numbers, tensor::Out values, tensor::In encoded) {
  if (numbers.dtype == Dtype::f64) {
    return each_decoded_block(numbers, encoded, [&](std::span<const float> decoded, const Block& block) {
      std::ranges::copy(decoded, numbers_of<double>(values, block).begin());
    });
  }
  each_block(numbers, [&](const Format& format, const Block& block) {
    format.decode(numbers_of<float>(values, block), block.in(encoded));
  });
}

void add_decoded(const EncodedSection& numbers, tensor::Out next, tensor::In before, tensor::In encoded) {
  (numbers.dtype == Dtype::f64 ? add_decoded_as<double> : add_decoded_as<float>)(numbers, next, before,
                                                                                 encoded);
}

tensor::Extent extent_of_decoded(const EncodedSection& numbers, tensor::In encoded) {
  tensor::Extent extent;
  each_decoded_block(numbers, encoded, [&](std::span<const float> decoded, const Block&) {
    extent.add(tensor::extent_of(Dtype::f32, std::as_bytes(decoded)));
  });
  return extent;
}

}  // namespace fedring::update
