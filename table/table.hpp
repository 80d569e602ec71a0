// One owner's rows of one table. One thread at a time may use it.
//
// A round's changes are a *draft*. They are made in place, and each row's first is logged with what it
// replaces. So a round can be taken back, and what it has touched is known. A row that was never updated has
// the values that follow from its key, and takes no memory.
#pragma once

#include "table/row_map.hpp"
#include "table/schema.hpp"

namespace fedring::table {

/// A table whose values take no more than this is copied to every trainer at the end of a job.
inline constexpr std::uint64_t most_copied_bytes = std::uint64_t{64} << 20U;
/// Of the values that one lookup asks of one shard.
inline constexpr std::uint64_t most_looked_up_bytes = std::uint64_t{1} << 30U;

class Table {
 public:
  Table(Form form, Rules rules);

  [[nodiscard]] std::size_t size() const { return rows_.size(); }

  /// The values for a request's keys, in their order. A request for every row is
  /// met only if this part of the table, one of `owners`, is small enough to copy.
  [[nodiscard]] Rows look_up(const Rows& request, std::size_t owners = 1) const;

  // These make the draft.

  void step(const Rows& gradient, std::uint64_t clock);
  /// Each row, with its slots, becomes the weighted mean over the commits that have it.
  void average(std::span<const Bundle> commits, std::span<const double> weights, std::size_t table);
  /// Gives the draft as stored rows, without any that has overflowed.
  [[nodiscard]] Rows changes() const;
  /// If this `owner` has more than its share of max_rows, adds tombstones for the lowest scores to those
  /// changes.
  void evict(Rows& changes, std::size_t owner, std::size_t owners) const;
  void discard();
  /// Erases the partitions, with their draft.
  void drop(const Partitions& partitions);

  // These are about rows as they are stored, in partitions that have no draft.

  void store(const Rows& rows);

  [[nodiscard]] Rows rows_in(const Partitions& partitions) const;
  /// With a tombstone for each that has none.
  [[nodiscard]] Rows rows_of(std::span<const Key> keys) const;
  /// What storing these would add to the sum of all rows' hashes.
  [[nodiscard]] std::uint64_t hash_change(const Rows& rows) const;

 private:
  using Place = RowMap::Place;

  struct DirtyRow {
    Key key = 0;
    Place place = 0;
    bool is_new = false;
  };

  /// Makes the row part of the draft. `place` is where it was found, if it was.
  std::span<float> make_dirty(Key key, Place place);

  Form form_;
  Rules rules_;
  job::RowOptimizer optimizer_ = job::optimizer_of(rules_.spec);
  std::size_t width_ = blank(form_, Content::stored).width;
  RowMap rows_{width_};
  std::vector<DirtyRow> dirty_;
  std::vector<bool> is_dirty_;   // By place.
  std::vector<float> replaced_;  // The rows of the draft that are not new, as they were.
};

std::vector<Table> tables_of(const Schema& schema);

// A gradient has each key once.

/// From `dim` numbers for each of the keys that were given.
Rows gradient_of(const Unique& keys, std::span<const float> numbers, std::size_t dim);
void scale(Bundle& gradient, double weight);
/// They are added in this order. There is at least one.
Bundle sum(std::vector<Bundle> gradients);

}  // namespace fedring::table
