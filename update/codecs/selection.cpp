// To find the k largest, the chunk is dealt out into about 4k groups. The k-th largest of the groups' maxima
// is a *bound*: at least k numbers reach it, and usually few more. Only the numbers above the bound are
// ranked.
//
// A number's *key* is the bits of its magnitude. Keys are compared as integers, so all processors agree.
#include "update/codecs/selection.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <functional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "update/codecs/selection.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedring::update::codecs::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Key = std::int32_t;
using Keys = std::array<Key, chunk_numbers>;
using Indices = std::span<std::uint16_t>;

constexpr std::size_t word_bits = 64;
constexpr std::size_t groups_for_each_selected = 4;
constexpr Key padding = -1;

/// The k-th largest of `keys`, found a bit at a time. Counting has no branch that could be mispredicted.
Key kth_largest(std::span<const Key> keys, std::size_t k) {
  Key found = 0;
  for (Key bit = Key{1} << 30U; bit != 0; bit >>= 1U) {
    std::uint32_t reaching = 0;
    for (const Key key : keys) reaching += key >= (found | bit) ? 1 : 0;
    found |= reaching >= k ? bit : 0;
  }
  return found;
}

Key bound_of(const Keys& keys, std::size_t k) {
  const hn::CappedTag<Key, word_bits> d;
  const std::size_t groups = std::max(word_bits, std::bit_ceil(groups_for_each_selected * k));
  std::array<Key, groups_for_each_selected * most_selected> maxima;
  for (std::size_t group = 0; group < groups; group += hn::Lanes(d)) {
    auto largest = hn::LoadU(d, &keys[group]);
    for (std::size_t i = group + groups; i < keys.size(); i += groups)
      largest = hn::Max(largest, hn::LoadU(d, &keys[i]));
    hn::StoreU(largest, d, &maxima[group]);
  }
  return kth_largest(std::span(maxima).first(groups), k);
}

/// Writes the indices of the keys that equal `bound`, or else of those above it, until `room` is full.
template <bool Equal>
Indices collect(Indices room, const Keys& keys, Key bound) {
  const hn::CappedTag<Key, 8> d;  // So a comparison's bits fit in a byte.
  std::size_t count = 0;
  for (std::size_t first = 0; first < keys.size() && count < room.size(); first += word_bits) {
    std::uint64_t matches = 0;
    for (std::size_t i = 0; i < word_bits; i += hn::Lanes(d)) {
      const auto some = hn::LoadU(d, &keys[first + i]);
      std::array<std::uint8_t, 8> bits{};
      hn::StoreMaskBits(d, Equal ? hn::Eq(some, hn::Set(d, bound)) : hn::Gt(some, hn::Set(d, bound)),
                        bits.data());
      matches |= std::uint64_t{bits[0]} << i;
    }
    for (; matches != 0 && count < room.size(); matches &= matches - 1)
      room[count++] = static_cast<std::uint16_t>(first + std::countr_zero(matches));
  }
  return room.first(count);
}

/// Fills `indices` with the candidates whose keys are largest, and keeps their order.
void keep_largest(Indices indices, Indices candidates, const Keys& keys) {
  Keys room;
  const std::span ranked = std::span(room).first(candidates.size());
  for (std::size_t i = 0; i < ranked.size(); ++i) ranked[i] = keys[candidates[i]];
  const std::span largest = ranked.first(indices.size());
  std::nth_element(ranked.begin(), ranked.begin() + std::ssize(largest) - 1, ranked.end(), std::greater());
  const Key least = largest.back();
  auto ties = std::count(largest.begin(), largest.end(), least);
  std::size_t count = 0;
  for (const std::uint16_t index : candidates) {
    if (keys[index] > least || (keys[index] == least && ties-- > 0)) indices[count++] = index;
  }
}

void select_indices(Indices indices, std::span<const float> values) {
  Keys keys;
  for (std::size_t i = 0; i < values.size(); ++i) keys[i] = std::bit_cast<Key>(values[i]) & INT32_MAX;
  std::fill(keys.begin() + values.size(), keys.end(), padding);
  const Key bound = bound_of(keys, indices.size());
  std::array<std::uint16_t, chunk_numbers> room;
  const Indices above = collect<false>(room, keys, bound);
  if (above.size() >= indices.size()) return keep_largest(indices, above, keys);
  // The first keys that equal the bound make up the rest. A constant chunk ends here with nothing to rank.
  const Indices ties =
      collect<true>(std::span(room).subspan(above.size(), indices.size() - above.size()), keys, bound);
  std::ranges::merge(above, ties, indices.begin());
}

}  // namespace
}  // namespace fedring::update::codecs::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedring::update::codecs {
namespace {

HWY_EXPORT(select_indices);

}  // namespace

void select_largest(std::span<std::uint16_t> indices, std::span<const float> values) {
  assert(values.size() <= chunk_numbers);
  assert(!indices.empty() && indices.size() <= std::min(most_selected, values.size()));
  HWY_DYNAMIC_DISPATCH(select_indices)(indices, values);
}

}  // namespace fedring::update::codecs
#endif
