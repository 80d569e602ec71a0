// Where rows are in memory: a hash map for each partition, over slabs that never move. One thread at a time
// may use it.
#pragma once

#include <functional>
#include <memory>

#include "table/rows.hpp"

namespace fedring::table {

class RowMap {
 public:
  explicit RowMap(std::size_t width);
  RowMap(RowMap&&) noexcept;
  RowMap& operator=(RowMap&&) = delete;
  ~RowMap();

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Null if there is no such row.
  [[nodiscard]] float* find(Key key) const;
  /// Fills in those of `rows` that are null, one for each key, and has them on their way into the cache.
  void find(std::span<const Key> keys, std::span<float*> rows) const;
  /// A new row has anything in it. Throws RunError past 2³² rows.
  float* find_or_add(Key key);
  void erase(Key key);
  /// The memory is kept for later rows.
  void erase(const Partitions& partitions);

  void for_each(const Partitions& partitions, const std::function<void(Key, const float*)>& visit) const;

 private:
  struct Index;

  [[nodiscard]] float* row_at(std::uint32_t place) const;
  std::uint32_t take_place();

  std::size_t width_;
  std::size_t slab_shift_;
  std::vector<Index> indexes_;
  std::vector<tensor::Buffer> slabs_;
  std::vector<std::uint32_t> vacant_;
  std::size_t size_ = 0;
};

}  // namespace fedring::table
