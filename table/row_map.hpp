// Where rows are in memory: an index for each partition, over slabs that never move. One thread at a time
// may use it.
#pragma once

#include <functional>

#include "table/key_index.hpp"
#include "table/rows.hpp"

namespace fedring::table {

class RowMap {
 public:
  /// A row keeps its place until it is erased.
  using Place = KeyIndex::Place;
  static constexpr Place nowhere = KeyIndex::nowhere;

  explicit RowMap(std::size_t width);
  RowMap(RowMap&&) noexcept = default;
  RowMap& operator=(RowMap&&) = delete;
  ~RowMap() = default;

  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] std::span<float> operator[](Place place) const {
    return slabs_[place >> slab_shift_].floats().subspan((place & ((1U << slab_shift_) - 1)) * width_,
                                                         width_);
  }

  [[nodiscard]] Place find(Key key) const;
  /// Faster than finding the keys one by one, since the processor waits for several cache misses at a time.
  [[nodiscard]] std::vector<Place> find(std::span<const Key> keys) const;
  /// For a loop over `places` that has come to `i`: fetches the first `words` of a later row into the cache.
  void prefetch_ahead(std::span<const Place> places, std::size_t i, std::size_t words) const;
  /// A new row is uninitialised. Throws RunError if there are 2³² rows already.
  Place find_or_add(Key key);
  void erase(Key key);
  /// The memory is kept for later rows.
  void erase(const Partitions& partitions);

  void for_each(const Partitions& partitions, const std::function<void(Key, const float*)>& visit) const;

 private:
  Place take_place();
  void vacate(Place place);

  std::size_t width_;
  std::size_t slab_shift_;
  std::vector<KeyIndex> indexes_;
  std::vector<tensor::Buffer> slabs_;
  std::vector<Place> vacant_;
  std::size_t size_ = 0;
};

}  // namespace fedring::table
