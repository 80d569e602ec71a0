// What a program declares about an embedding table, and in which jobs it can have one.
#pragma once

#include <bitset>

#include "job/job.hpp"

namespace fedring::job {

/// Keys are divided among this many *partitions* by their hash, and whoever owns rows owns whole partitions.
inline constexpr std::size_t partition_count = 1024;
using Partitions = std::bitset<partition_count>;

/// SplitMix64's mixing function. Stored files and the rows' initial values depend on it, so it can never
/// change.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31U);
}

/// A hexadecimal digit for every four partitions, without the zeros at the end.
std::string text_of(const Partitions& partitions);
std::optional<Partitions> parse_partitions(std::string_view text);

inline constexpr std::size_t most_tables = 256;
inline constexpr std::uint64_t widest_row = 65'536;

inline constexpr std::size_t longest_schedule = 256;

/// In this round, a table's learning rate is multiplied by `factor`.
struct SchedulePoint {
  std::uint64_t round = 0;
  double factor = 1;

  bool operator==(const SchedulePoint&) const = default;
};

struct TableSpec {
  bool on_aggregator = false;  ///< If false, the rows are on the ring.
  bool local = false;
  double deviation = 0;  ///< The standard deviation of a new row's values.
  std::string optimizer;
  std::map<std::string, double> settings;  ///< The optimiser's.
  std::uint64_t max_rows = 0;              ///< 0 for no limit.
  bool by_frequency = false;               ///< If false, eviction keeps the most recent rows.
  std::optional<std::vector<SchedulePoint>> schedule;

  bool operator==(const TableSpec&) const = default;
};

// A fault is worded to follow the table's name.

std::optional<std::string> fault_in(const TableSpec& table);
/// Why `trainer` cannot have the table. Empty if it can. The trainer's realm must be in `job`.
std::optional<std::string> fault_in(const TableSpec& table, const Job& job, const TrainerId& trainer);

// `optimizer_of`, `rate_factor` and `add_defaults` take a table in which `fault_in` has found nothing.

RowOptimizer optimizer_of(const TableSpec& table);
/// The schedule is linear between its points, and level before the first and after the last.
double rate_factor(const TableSpec& table, std::uint64_t round);
/// Fills in the optimiser's other settings, so that equal tables compare equal.
void add_defaults(TableSpec& table);

std::string describe(const TableSpec& table);

}  // namespace fedring::job
