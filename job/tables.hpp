// What a program declares about an embedding table, and in which jobs it can have one.
#pragma once

#include <bitset>

#include "job/job.hpp"

namespace fedring::job {

/// Keys are dealt out to this many *partitions* by their hash, and whoever owns rows owns whole partitions.
inline constexpr std::size_t partition_count = 1024;
using Partitions = std::bitset<partition_count>;

/// SplitMix64's. Stored files and first values depend on it, so it can never change.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31U);
}

/// A hexadecimal digit for each four, without the zeros at the end.
std::string text_of(const Partitions& partitions);
std::optional<Partitions> parse_partitions(std::string_view text);

inline constexpr std::size_t most_tables = 256;
inline constexpr std::uint64_t widest_row = 65'536;

struct TableSpec {
  bool on_aggregator = false;  ///< Or else its rows are on the ring.
  bool local = false;
  double deviation = 0;  ///< Of a new row's numbers.
  std::string optimizer;
  std::map<std::string, double> settings;  ///< The optimiser's.
  std::uint64_t max_rows = 0;              ///< 0 for no limit.
  bool by_frequency = false;               ///< Or else the most recent rows are kept.

  bool operator==(const TableSpec&) const = default;
};

// A fault is worded to follow the table's name.

std::optional<std::string> fault_in(const TableSpec& table);
/// Why that trainer cannot have the table, if it cannot. The job has its realm.
std::optional<std::string> fault_in(const TableSpec& table, const Job& job, const TrainerId& trainer);

// For these two, the table has no fault.

RowOptimizer optimizer_of(const TableSpec& table);
/// Fills in the optimiser's other settings, so that equal tables compare equal.
void add_defaults(TableSpec& table);

std::string describe(const TableSpec& table);

}  // namespace fedring::job
