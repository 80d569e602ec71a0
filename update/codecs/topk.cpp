// The sparse formats keep only the largest magnitudes of a chunk. An encoded chunk has the kept numbers'
// values and then their indices, of 12 bits each and in increasing order.
//
// `topk` is from SparseLoCo (arXiv 2508.15706). It keeps 1 number in 64, and sorts those into four *bins*
// that are 1.5 deviations wide and lie around their mean. A bin decodes to its *level*, the mean of its
// members. `topk_int8` keeps 1 number in 16, and encodes those as one block of int8.
#include <algorithm>
#include <array>
#include <cmath>

#include "update/codecs/format.hpp"
#include "update/codecs/selection.hpp"

namespace fedring::update::codecs {
namespace {

constexpr std::size_t index_bits = 12;
constexpr std::size_t bin_bits = 2;
constexpr double bin_width = 1.5;
static_assert(chunk_numbers == 1U << index_bits);

using Levels = std::array<float, 1U << bin_bits>;

/// Fields of `Bits` bits, packed from the lowest bit of the first byte on. A field spans at most two bytes.
template <std::size_t Bits>
struct Fields {
  static std::size_t bytes_for(std::size_t count) { return (count * Bits + 7) / 8; }

  /// The field must be zero so far.
  static void set(tensor::Out bytes, std::size_t field, std::size_t value) {
    const std::size_t bit = field * Bits;
    bytes[bit / 8] |= static_cast<std::byte>(value << bit % 8);
    if constexpr (Bits > 8) bytes[bit / 8 + 1] |= static_cast<std::byte>(value << bit % 8 >> 8U);
  }

  static std::size_t get(tensor::In bytes, std::size_t field) {
    const std::size_t bit = field * Bits;
    const std::size_t word =
        Bits > 8 ? load<std::uint16_t>(&bytes[bit / 8]) : static_cast<std::uint16_t>(bytes[bit / 8]);
    return (word >> bit % 8) % (1U << Bits);
  }

  static bool is_padded_with_zeros(tensor::In bytes, std::size_t count) {
    const std::size_t used = count * Bits % 8;
    return used == 0 || (bytes.back() >> used) == std::byte{};
  }
};
using IndexFields = Fields<index_bits>;
using BinFields = Fields<bin_bits>;

// The sums are in double precision and in the order of the indices, so all processors get the same levels.
void encode_bins(tensor::Out encoded, std::span<const float> values) {
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  for (const float value : values) sum += value;
  const double mean = sum / count;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  const double width = bin_width * std::sqrt(squares / std::max(count - 1, 1.0));

  std::array<double, Levels{}.size()> sums{};
  std::array<double, Levels{}.size()> members{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::size_t bin = 0;
    for (const double border : {mean - width, mean, mean + width}) bin += values[i] >= border ? 1 : 0;
    sums[bin] += values[i];  // A NaN or an Inf thus shows in the level of its bin.
    ++members[bin];
    BinFields::set(encoded.subspan(sizeof(Levels)), i, bin);
  }
  for (std::size_t bin = 0; bin < sums.size(); ++bin)
    store(&encoded[bin * sizeof(float)], static_cast<float>(sums[bin] / std::max(members[bin], 1.0)));
}

void decode_bins(std::span<float> values, tensor::In encoded) {
  const auto levels = load<Levels>(encoded.data());
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = levels[BinFields::get(encoded.subspan(sizeof levels), i)];
}

/// `encode_bins` requires its bytes to be zero.
constexpr Format bins{most_selected,
                      [](std::size_t count) { return sizeof(Levels) + BinFields::bytes_for(count); },
                      encode_bins, decode_bins, BinFields::is_padded_with_zeros};

/// Keeps one number in `OneIn`, and encodes the kept numbers as one block of `Values`.
template <std::size_t OneIn, const Format& Values>
struct Sparse {
  static_assert(chunk_numbers / OneIn <= most_selected);

  static std::size_t kept_of(std::size_t count) { return (count + OneIn - 1) / OneIn; }

  static std::size_t bytes_for(std::size_t count) {
    return Values.bytes_for(kept_of(count)) + IndexFields::bytes_for(kept_of(count));
  }

  static void encode(tensor::Out encoded, std::span<const float> values) {
    const std::size_t count = kept_of(values.size());
    std::array<std::uint16_t, chunk_numbers / OneIn> indices{};
    std::array<float, chunk_numbers / OneIn> kept{};
    select_largest(std::span(indices).first(count), values);
    std::ranges::fill(encoded, std::byte{});
    const tensor::Out fields = encoded.last(IndexFields::bytes_for(count));
    for (std::size_t i = 0; i < count; ++i) {
      kept[i] = values[indices[i]];
      IndexFields::set(fields, i, indices[i]);
    }
    Values.encode(encoded.first(Values.bytes_for(count)), std::span(kept).first(count));
  }

  static void decode(std::span<float> values, tensor::In encoded) {
    const std::size_t count = kept_of(values.size());
    std::array<float, chunk_numbers / OneIn> kept{};
    Values.decode(std::span(kept).first(count), encoded.first(Values.bytes_for(count)));
    std::ranges::fill(values, 0.0F);
    const tensor::In fields = encoded.last(IndexFields::bytes_for(count));
    for (std::size_t i = 0; i < count; ++i) {
      if (const std::size_t index = IndexFields::get(fields, i); index < values.size())
        values[index] = kept[i];
    }
  }

  static bool is_well_formed(tensor::In encoded, std::size_t numbers) {
    const std::size_t count = kept_of(numbers);
    const tensor::In fields = encoded.last(IndexFields::bytes_for(count));
    for (std::size_t i = 1; i < count; ++i) {
      if (IndexFields::get(fields, i) <= IndexFields::get(fields, i - 1)) return false;
    }
    if (IndexFields::get(fields, count - 1) >= numbers) return false;
    if (!IndexFields::is_padded_with_zeros(fields, count)) return false;
    return Values.is_well_formed == nullptr ||
           Values.is_well_formed(encoded.first(Values.bytes_for(count)), count);
  }

  static constexpr Format format{chunk_numbers, bytes_for, encode, decode, is_well_formed};
};

}  // namespace

constexpr Format topk = Sparse<64, bins>::format;
constexpr Format topk_int8 = Sparse<16, int8>::format;

}  // namespace fedring::update::codecs
