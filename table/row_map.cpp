#include "table/row_map.hpp"

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <numeric>

#include "diagnostics/error.hpp"

namespace fedring::table {
namespace {

/// Enough for huge pages.
constexpr std::size_t least_slab_bytes = std::size_t{2} << 20U;
constexpr std::size_t words_in_a_cache_line = 16;
constexpr std::size_t keys_worth_sorting = 8 * job::partition_count;
constexpr std::size_t rows_ahead = 8;
constexpr std::size_t most_words_ahead = 128;

/// With this alignment, an entry takes 12 bytes and not 16.
using PackedKey = std::array<std::uint32_t, 2>;

PackedKey packed(Key key) { return std::bit_cast<PackedKey>(key); }

/// Each with its place among them. Searching one map after the other spares the processor many page walks.
std::vector<std::pair<Key, std::size_t>> by_partition(std::span<const Key> keys) {
  std::vector<std::size_t> starts(job::partition_count);
  for (const Key key : keys) ++starts[partition_of(key)];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::size_t{0});
  std::vector<std::pair<Key, std::size_t>> sorted(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) sorted[starts[partition_of(keys[i])]++] = {keys[i], i};
  return sorted;
}

struct Hash {
  std::size_t operator()(const PackedKey& key) const { return std::bit_cast<std::size_t>(key); }
};

struct Equal {
  bool operator()(const PackedKey& a, const PackedKey& b) const { return Hash()(a) == Hash()(b); }
};

}  // namespace

struct RowMap::Index : boost::unordered_flat_map<PackedKey, Place, Hash, Equal> {};

RowMap::RowMap(std::size_t width)
    : width_(width),
      slab_shift_(std::bit_width(least_slab_bytes / (width * sizeof(float)))),
      indexes_(job::partition_count) {}

RowMap::RowMap(RowMap&&) noexcept = default;
RowMap::~RowMap() = default;

RowMap::Place RowMap::find(Key key) const {
  const Index& index = indexes_[partition_of(key)];
  const auto found = index.find(packed(key));
  return found == index.end() ? nowhere : found->second;
}

std::vector<RowMap::Place> RowMap::find(std::span<const Key> keys) const {
  std::vector<Place> places(keys.size());
  if (keys.size() < keys_worth_sorting) {
    std::ranges::transform(keys, places.begin(), [this](Key key) { return find(key); });
  } else {
    for (const auto& [key, i] : by_partition(keys)) places[i] = find(key);
  }
  return places;
}

void RowMap::look_ahead(std::span<const Place> places, std::size_t i, std::size_t words) const {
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
  const auto [entry, is_new] = indexes_[partition_of(key)].try_emplace(packed(key));
  if (is_new) {
    entry->second = take_place();
    ++size_;
  }
  return entry->second;
}

void RowMap::erase(Key key) {
  Index& index = indexes_[partition_of(key)];
  const auto found = index.find(packed(key));
  if (found == index.end()) return;
  vacant_.push_back(found->second);
  index.erase(found);
  --size_;
}

void RowMap::erase(const Partitions& partitions) {
  for (std::size_t partition = 0; size_ > 0 && partition < partitions.size(); ++partition) {
    Index& index = indexes_[partition];
    if (!partitions[partition] || index.empty()) continue;
    for (const auto& [key, place] : index) vacant_.push_back(place);
    size_ -= index.size();
    index.clear();
  }
  if (size_ == 0) vacant_ = std::vector<Place>();
}

void RowMap::for_each(const Partitions& partitions,
                      const std::function<void(Key, const float*)>& visit) const {
  for (std::size_t partition = 0; size_ > 0 && partition < partitions.size(); ++partition) {
    if (!partitions[partition] || indexes_[partition].empty()) continue;
    for (const auto& [key, place] : indexes_[partition])
      visit(std::bit_cast<Key>(key), (*this)[place].data());
  }
}

}  // namespace fedring::table
