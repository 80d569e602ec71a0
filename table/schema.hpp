// A model's embedding tables, and what the 32-bit words of their rows mean. Any thread may read these types.
//
// A stored row has its values, then a *slot* of the same length for each of the optimiser's moments, and then
// its Usage.
#pragma once

#include <algorithm>

#include "job/tensors.hpp"
#include "table/rows.hpp"

namespace fedring::table {

/// How a stored row has been used.
struct Usage {
  std::uint32_t steps = 0;  ///< The number of the row's updates.
  /// Eviction keeps the rows with the highest scores. The score is the clock at the row's last update, or
  /// else how often its key was in a batch. An imported row has a score and may have no updates.
  std::uint64_t score = 0;

  /// A *tombstone* says that there is no such row.
  [[nodiscard]] bool is_tombstone() const { return steps == 0 && score == 0; }

  static constexpr std::size_t words = 3;
  static Usage of(std::span<const float> row);
  void put_into(std::span<float> row) const;
};

/// A logical clock that puts steps in order, whichever realm makes them.
std::uint64_t clock_at(std::uint64_t round, std::uint64_t step);
std::uint64_t round_at(std::uint64_t clock);

/// The format of a table's rows, which is all that a file needs to say about the table.
struct Form {
  std::string name;
  std::size_t dim = 0;
  std::vector<std::string> slots;
  bool local = false;

  [[nodiscard]] std::size_t numbers() const { return dim * (1 + slots.size()); }
  bool operator==(const Form&) const = default;
};

using Forms = std::vector<Form>;

/// What the words that go with each key are.
enum class Content : std::uint8_t {
  keys,
  values,
  gradient,  ///< Followed by how often the key was in the batch.
  stored,    ///< The values, each slot, and the usage.
};

Rows blank(const Form& form, Content content);
Bundle blank(const Forms& forms, Content content);
bool is_finite(std::span<const float> numbers);
/// Whether no value, slot or gradient is NaN or Inf.
bool all_finite(const Forms& forms, const Bundle& bundle);

/// How a table's rows are initialised, updated and evicted.
struct Rules {
  job::TableSpec spec;
  std::uint64_t seed = 0;

  /// The values that the key's row has until its first update. They are the same on every machine.
  void initialise(Key key, std::span<float> values) const;
};

/// The tables are in order of name, so all sites agree on their numbers.
struct Schema {
  Schema() = default;
  /// `job::fault_in` has found nothing in `tensors`.
  Schema(const job::Tensors& tensors, std::uint64_t seed);

  [[nodiscard]] std::size_t size() const { return forms.size(); }
  [[nodiscard]] bool on_ring() const { return size() > 0 && !rules.front().spec.on_aggregator; }
  [[nodiscard]] bool on_aggregator() const { return size() > 0 && !on_ring(); }
  [[nodiscard]] bool has_local() const { return std::ranges::any_of(forms, &Form::local); }
  [[nodiscard]] bool has_shared() const { return !std::ranges::all_of(forms, &Form::local); }
  [[nodiscard]] Bundle blank(Content content) const { return table::blank(forms, content); }

  Forms forms;
  std::vector<Rules> rules;
};

}  // namespace fedring::table
