// Embedding rows with their keys, as they are passed around: in requests, in answers, as gradients and to be
// stored. These are plain values.
//
// A *bundle* has rows for each of a model's tables. Each key belongs to one *partition*, and each partition
// has one *owner*, which is a shard of the aggregator or a member of a ring.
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

/// About this much is fetched at a time, so that a committer need not hold a whole table.
inline constexpr std::uint64_t delivery_bytes = std::uint64_t{32} << 20U;

/// The first of the `wanted` partitions that fill one delivery, at `bytes_each` for each. It gives at least
/// one if any is wanted.
Partitions first_delivery(const Partitions& wanted, std::uint64_t bytes_each);

struct Rows {
  std::size_t width = 0;  ///< The 32-bit words that go with each key.
  /// In a request, true asks for every row. Elsewhere, true says that these are all the rows of the
  /// partitions in question.
  bool whole = false;
  std::vector<Key> keys;
  std::vector<float> words;

  [[nodiscard]] std::size_t size() const { return keys.size(); }
  [[nodiscard]] std::span<const float> operator[](std::size_t i) const { return {&words[i * width], width}; }
  std::span<float> operator[](std::size_t i) { return {&words[i * width], width}; }

  void reserve(std::size_t rows);
  /// Appends a row, which is the first `width` words at `row`.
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
  std::vector<std::uint32_t> places;  ///< For each key that was given, its index in `keys`.
};

Unique unique(std::span<const Key> keys);
/// The distinct keys of that table in all bundles, taken one bundle after the other.
Unique unique(std::span<const Bundle> bundles, std::size_t table);

/// For each partition, the number of its owner.
using Owners = std::vector<std::size_t>;

Owners shards_as_owners(std::size_t shards);

/// Splits the rows into a bundle for each of `count` owners. Rows keep their order.
std::vector<Bundle> split_by_owner(Bundle bundle, const Owners& owners, std::size_t count);
/// Puts the owners' answers back into the order of `request`, which `split_by_owner` has divided among them.
/// A whole table is in the result only if all owners have given their part. Throws ProtocolError if an owner
/// answers something else.
Bundle collate(const Bundle& request, std::vector<Bundle> answers, const Owners& owners);
/// There must be at least one bundle.
Bundle concatenate(std::vector<Bundle> bundles);

tensor::Buffer encode(const Bundle& bundle);
std::vector<tensor::Buffer> encode_for_shards(const Bundle& bundle, std::size_t shards);
/// The pieces are read as one sequence of bytes, which has no rows if it is empty. Throws ProtocolError
/// unless the sequence has the tables and widths of `blank`.
Bundle decode(std::span<const tensor::Buffer> pieces, Bundle blank);

}  // namespace fedring::table
