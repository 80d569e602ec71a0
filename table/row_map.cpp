#include "table/row_map.hpp"

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>

#include "diagnostics/error.hpp"

namespace fedring::table {
namespace {

/// Enough for huge pages.
constexpr std::size_t least_slab_bytes = std::size_t{2} << 20U;
constexpr std::size_t words_in_a_cache_line = 16;

/// With this alignment, an entry takes 12 bytes and not 16.
using PackedKey = std::array<std::uint32_t, 2>;

PackedKey packed(Key key) { return std::bit_cast<PackedKey>(key); }

struct Hash {
  std::size_t operator()(const PackedKey& key) const { return std::bit_cast<std::size_t>(key); }
};

struct Equal {
  bool operator()(const PackedKey& a, const PackedKey& b) const { return Hash()(a) == Hash()(b); }
};

}  // namespace

struct RowMap::Index : boost::unordered_flat_map<PackedKey, std::uint32_t, Hash, Equal> {};

RowMap::RowMap(std::size_t width)
    : width_(width),
      slab_shift_(std::bit_width(least_slab_bytes / (width * sizeof(float)))),
      indexes_(job::partition_count) {}

RowMap::RowMap(RowMap&&) noexcept = default;
RowMap::~RowMap() = default;

float* RowMap::row_at(std::uint32_t place) const {
  return &slabs_[place >> slab_shift_].floats()[(place & ((1U << slab_shift_) - 1)) * width_];
}

float* RowMap::find(Key key) const {
  const Index& index = indexes_[partition_of(key)];
  const auto found = index.find(packed(key));
  return found == index.end() ? nullptr : row_at(found->second);
}

void RowMap::find(std::span<const Key> keys, std::span<float*> rows) const {
  for (std::size_t i = 0; size_ > 0 && i < keys.size(); ++i) {
    if (rows[i] != nullptr) continue;
    rows[i] = find(keys[i]);
    if (rows[i] == nullptr) continue;
    __builtin_prefetch(rows[i]);
    __builtin_prefetch(rows[i] + std::min(words_in_a_cache_line, width_ - 1));
  }
}

std::uint32_t RowMap::take_place() {
  if (!vacant_.empty()) {
    const std::uint32_t place = vacant_.back();
    vacant_.pop_back();
    return place;
  }
  if (size_ > UINT32_MAX) throw RunError("a table has more than 2^32 rows at one owner; give it a max_rows");
  if (size_ >> slab_shift_ == slabs_.size())
    slabs_.push_back(tensor::Buffer::unpooled((width_ * sizeof(float)) << slab_shift_));
  return static_cast<std::uint32_t>(size_);
}

float* RowMap::find_or_add(Key key) {
  const auto [entry, is_new] = indexes_[partition_of(key)].try_emplace(packed(key));
  if (is_new) {
    entry->second = take_place();
    ++size_;
  }
  return row_at(entry->second);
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
  if (size_ == 0) vacant_ = std::vector<std::uint32_t>();
}

void RowMap::for_each(const Partitions& partitions,
                      const std::function<void(Key, const float*)>& visit) const {
  for (std::size_t partition = 0; size_ > 0 && partition < partitions.size(); ++partition) {
    if (!partitions[partition] || indexes_[partition].empty()) continue;
    for (const auto& [key, place] : indexes_[partition]) visit(std::bit_cast<Key>(key), row_at(place));
  }
}

}  // namespace fedring::table
