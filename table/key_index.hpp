// A hash map from keys to the places of their rows, with linear probing. One thread at a time may use it.
//
// In a large table nearly every search misses the cache. The libraries' maps cannot be told which key will be
// asked for next, and take two misses in a row for each key. This map takes one miss, which `prefetch` can
// begin ahead of time.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "table/rows.hpp"

namespace fedring::table {

class KeyIndex {
 public:
  using Place = std::uint32_t;
  static constexpr Place nowhere = UINT32_MAX;

  [[nodiscard]] Place find(Key key) const { return entries_.empty() ? nowhere : entries_[search(key)].place; }

  /// Fetches what `find` will read into the cache. Unless it is inlined, g++ drops the call as having no
  /// effect.
  [[gnu::always_inline]] void prefetch(Key key) const {
    if (entries_.empty()) return;
    const std::size_t first = home_of(key);
    __builtin_prefetch(&entries_[first]);
    __builtin_prefetch(&entries_[wrapped(first + 3)]);
  }

  /// `key` must not be in the index yet, and `place` must not be `nowhere`.
  void add(Key key, Place place);
  /// Returns the place that the key had, or `nowhere`.
  Place erase(Key key);

  /// Calls `visit(key, place)`, in no order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Entry& entry : entries_) {
      if (entry.place != nowhere) visit(entry.key(), entry.place);
    }
  }

 private:
  struct Entry {
    std::array<std::uint32_t, 2> halves{};  // With this alignment, an entry takes 12 bytes and not 16.
    Place place = nowhere;

    [[nodiscard]] Key key() const { return std::bit_cast<Key>(halves); }
  };

  [[nodiscard]] std::size_t wrapped(std::size_t at) const { return at & (entries_.size() - 1); }

  /// Each capacity has its own order of keys. Keys that come in the order of a larger index would otherwise
  /// pile up.
  [[nodiscard]] std::size_t home_of(Key key) const {
    return wrapped(scramble(std::bit_cast<std::uint64_t>(key) + entries_.size()));
  }

  /// The key's entry, or the vacant one that it would get.
  [[nodiscard]] std::size_t search(Key key) const {
    std::size_t at = home_of(key);
    while (entries_[at].place != nowhere && entries_[at].key() != key) at = wrapped(at + 1);
    return at;
  }

  std::vector<Entry> entries_;  // Their number is 0 or a power of two, and some are always vacant.
  std::size_t size_ = 0;
};

}  // namespace fedring::table
