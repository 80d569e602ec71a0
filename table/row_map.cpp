#include "table/row_map.hpp"

#include <algorithm>

#include "diagnostics/error.hpp"

namespace fedring::table {
namespace {

/// A slab is large enough for huge pages.
constexpr std::size_t least_slab_bytes = std::size_t{2} << 20U;
constexpr std::size_t words_in_a_cache_line = 16;
constexpr std::size_t keys_ahead = 16;
constexpr std::size_t rows_ahead = 8;
constexpr std::size_t most_words_ahead = 128;

}  // namespace

RowMap::RowMap(std::size_t width)
    : width_(width),
      slab_shift_(std::bit_width(least_slab_bytes / (width * sizeof(float)))),
      indexes_(job::partition_count) {}

RowMap::Place RowMap::find(Key key) const { return indexes_[partition_of(key)].find(key); }

std::vector<RowMap::Place> RowMap::find(std::span<const Key> keys) const {
  std::vector<Place> places(keys.size());
  for (std::size_t i = 0; i < keys.size() + keys_ahead; ++i) {
    if (i < keys.size()) indexes_[partition_of(keys[i])].prefetch(keys[i]);
    if (i >= keys_ahead) places[i - keys_ahead] = find(keys[i - keys_ahead]);
  }
  return places;
}

void RowMap::prefetch_ahead(std::span<const Place> places, std::size_t i, std::size_t words) const {
  if (i + rows_ahead >= places.size() || places[i + rows_ahead] == nowhere) return;
  const std::span<const float> row = (*this)[places[i + rows_ahead]].first(std::min(words, most_words_ahead));
  for (std::size_t word = 0; word < row.size(); word += words_in_a_cache_line) __builtin_prefetch(&row[word]);
  __builtin_prefetch(&row.back());
}

RowMap::Place RowMap::take_place() {
  if (!vacant_.empty()) {
    const Place place = vacant_.back();
    vacant_.pop_back();
    return place;
  }
  if (size_ == nowhere) throw RunError("a table has 2^32 rows at one owner; give it a max_rows");
  if (size_ >> slab_shift_ == slabs_.size())
    slabs_.push_back(tensor::Buffer::unpooled((width_ * sizeof(float)) << slab_shift_));
  return static_cast<Place>(size_);
}

RowMap::Place RowMap::find_or_add(Key key) {
  KeyIndex& index = indexes_[partition_of(key)];
  if (const Place found = index.find(key); found != nowhere) return found;
  const Place place = take_place();
  index.add(key, place);
  ++size_;
  return place;
}

void RowMap::vacate(Place place) {
  vacant_.push_back(place);
  --size_;
}

void RowMap::erase(Key key) {
  if (const Place place = indexes_[partition_of(key)].erase(key); place != nowhere) vacate(place);
}

void RowMap::erase(const Partitions& partitions) {
  for (std::size_t partition = 0; size_ > 0 && partition < partitions.size(); ++partition) {
    if (!partitions[partition]) continue;
    indexes_[partition].for_each([this](Key, Place place) { vacate(place); });
    indexes_[partition] = {};
  }
  if (size_ == 0) vacant_ = std::vector<Place>();
}

void RowMap::for_each(const Partitions& partitions,
                      const std::function<void(Key, const float*)>& visit) const {
  for (std::size_t partition = 0; size_ > 0 && partition < partitions.size(); ++partition) {
    if (!partitions[partition]) continue;
    indexes_[partition].for_each([&](Key key, Place place) { visit(key, (*this)[place].data()); });
  }
}

}  // namespace fedring::table
