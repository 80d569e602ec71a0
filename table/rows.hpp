// Rows with their keys, as they are passed around: to ask for them, to answer, as gradients and to be stored.
// Plain values.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "job/tables.hpp"
#include "tensor/buffer.hpp"

namespace fedring::table {

using Key = std::int64_t;
using job::Partitions;
using job::scramble;

constexpr std::size_t partition_of(Key key) {
  return scramble(std::bit_cast<std::uint64_t>(key)) % job::partition_count;
}

/// Every `parts`th partition, from `part` on. These are what an aggregator's shard owns.
Partitions partitions_of(std::size_t part, std::size_t parts);

/// About as much is fetched at a time, so that a committer need not hold a whole table.
inline constexpr std::uint64_t delivery_bytes = std::uint64_t{32} << 20U;

/// The first few, and at least one, if that is what fits a delivery at so many bytes each.
Partitions first_delivery(const Partitions& wanted, std::uint64_t bytes_each);

struct Rows {
  std::size_t width = 0;  ///< The 32-bit words that go with each key.
  /// In a request, it asks for every row. Elsewhere, these are all the rows of the partitions in question.
  bool whole = false;
  std::vector<Key> keys;
  std::vector<float> words;

  [[nodiscard]] std::size_t size() const { return keys.size(); }
  [[nodiscard]] std::span<const float> operator[](std::size_t i) const { return {&words[i * width], width}; }
  std::span<float> operator[](std::size_t i) { return {&words[i * width], width}; }

  void reserve(std::size_t rows);
  /// Takes the first `width` words.
  void add(Key key, const float* row) {
    keys.push_back(key);
    words.insert(words.end(), row, row + width);
  }
  void add(const Rows& more);
  bool operator==(const Rows&) const = default;
};

/// Rows for each of a model's tables, in the order of its schema.
using Bundle = std::vector<Rows>;

std::uint64_t count_rows(const Bundle& bundle);
/// The same tables, without their rows.
Bundle emptied(const Bundle& bundle);

struct Unique {
  std::vector<Key> keys;              ///< In the order in which they first came.
  std::vector<std::uint32_t> places;  ///< For each key that was given, where it is among those.
};

Unique unique(std::span<const Key> keys);
/// Of the keys of that table in all bundles, one after the other.
Unique unique(std::span<const Bundle> bundles, std::size_t table);

/// For each partition, the number of its owner.
using Owners = std::vector<std::size_t>;

Owners shards_as_owners(std::size_t shards);

/// A bundle for each of `count` owners. Rows keep their order.
std::vector<Bundle> deal(Bundle bundle, const Owners& owners, std::size_t count);
/// Puts the owners' answers to a request that was dealt back into its order. A whole table is there only if
/// all have given their part. Throws ProtocolError if they answer something else.
Bundle collate(const Bundle& request, std::vector<Bundle> answers, const Owners& owners);
/// There is at least one.
Bundle concatenate(std::vector<Bundle> bundles);

tensor::Buffer encode(const Bundle& bundle);
std::vector<tensor::Buffer> encode_for_shards(const Bundle& bundle, std::size_t shards);
/// The pieces are read as one text, and without any bytes it has no rows. Throws ProtocolError unless it has
/// the tables and widths of `blank`.
Bundle decode(std::span<const tensor::Buffer> pieces, Bundle blank);

}  // namespace fedring::table
