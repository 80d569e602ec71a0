// One owner's rows of one embedding table. One thread at a time may use it.
//
// The rows that a round has changed are *dirty*. They are changed in place, and a row's old contents are
// saved when it first becomes dirty. So a round can be taken back, and the rows that it has touched are
// known. A row that was never updated has the initial values that follow from its key, and takes no memory.
#pragma once

#include "table/row_map.hpp"
#include "table/schema.hpp"

namespace fedring::table {

/// A table whose values take no more than this is copied to every trainer at the end of a job.
inline constexpr std::uint64_t most_copied_bytes = std::uint64_t{64} << 20U;
/// The limit on the values that one lookup asks of one shard.
inline constexpr std::uint64_t most_looked_up_bytes = std::uint64_t{1} << 30U;

class Table {
 public:
  Table(Form form, Rules rules);

  [[nodiscard]] std::size_t size() const { return rows_.size(); }

  /// The values for a request's keys, in their order. A request for every row is met only if this owner's
  /// part of the table is small enough to copy, given that there are `owners` parts.
  [[nodiscard]] Rows look_up(const Rows& request, std::size_t owners = 1) const;

  // These functions make rows dirty, or work on the dirty rows.

  void step(const Rows& gradient, std::uint64_t clock);
  /// Each row, with its slots, becomes the weighted mean over the commits that have it.
  void average(std::span<const Bundle> commits, std::span<const double> weights, std::size_t table);
  /// Returns the dirty rows as stored rows, without any that has overflowed.
  [[nodiscard]] Rows changes() const;
  /// If this `owner` has more than its share of max_rows, adds tombstones for the lowest scores to `changes`.
  void evict(Rows& changes, std::size_t owner, std::size_t owners) const;
  /// Puts the dirty rows back as they were.
  void discard();
  /// Erases the partitions' rows, dirty or not.
  void drop(const Partitions& partitions);

  // These functions work on rows as they are stored, in partitions that have no dirty rows.

  void store(const Rows& rows);

  [[nodiscard]] Rows rows_in(const Partitions& partitions) const;
  /// The keys' rows, with a tombstone for each key that has no row.
  [[nodiscard]] Rows rows_of(std::span<const Key> keys) const;
  /// What storing `rows` would add to the sum of all rows' hashes.
  [[nodiscard]] std::uint64_t hash_change(const Rows& rows) const;

 private:
  using Place = RowMap::Place;

  struct DirtyRow {
    Key key = 0;
    Place place = 0;
    bool is_new = false;
  };

  /// Marks the key's row as dirty, and returns it. `place` is where the row was found, or `nowhere`.
  std::span<float> make_dirty(Key key, Place place);

  Form form_;
  Rules rules_;
  job::RowOptimizer optimizer_ = job::optimizer_of(rules_.spec);
  std::size_t width_ = blank(form_, Content::stored).width;
  RowMap rows_{width_};
  std::vector<DirtyRow> dirty_;
  std::vector<bool> is_dirty_;   // By place.
  std::vector<float> replaced_;  // The old contents of the dirty rows that are not new.
};

std::vector<Table> tables_of(const Schema& schema);

// A gradient has each key once.

/// `numbers` has `dim` values for each key that was given to `unique`. Those of equal keys are summed.
Rows gradient_of(const Unique& keys, std::span<const float> numbers, std::size_t dim);
void scale(Bundle& gradient, double weight);
/// The gradients are added in the order given. There must be at least one.
Bundle sum(std::vector<Bundle> gradients);

}  // namespace fedring::table
