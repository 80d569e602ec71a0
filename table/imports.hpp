// The rows that tables start from. An import leaves one file for each table in a folder, before the job has
// begun. Whoever has the authoritative rows reads that folder in place of a checkpoint of round 0, and the
// archive's first volume takes those rows in. Calls block, and throw InputError.
#pragma once

#include "table/row_file.hpp"

namespace fedring::table {

inline constexpr const char* import_ending = ".import";

/// Takes one table's rows in any order, with a bounded amount of memory.
class TableImport {
 public:
  /// A scan of Redis may give a key again.
  enum class Repeats : std::uint8_t { refused, skipped };

  TableImport(const std::filesystem::path& folder, Form form, Repeats repeats = Repeats::refused);
  TableImport(TableImport&&) = delete;
  ~TableImport();

  /// The rows are stored rows, and may be without usage.
  void add(const Rows& rows);
  /// For a form without slots.
  void add(std::span<const Key> keys, std::span<const float> values);
  /// Writes the file under another name, and returns its number of rows.
  std::uint64_t write_draft();
  /// Follows `write_draft`, and replaces any earlier import of the table.
  void publish();

 private:
  void spill();
  [[nodiscard]] Rows gather(std::size_t partition) const;

  std::filesystem::path path_;
  std::filesystem::path draft_;
  Form form_;
  Repeats repeats_;
  Rows pending_ = blank(form_, Content::stored);
  tensor::File spool_;
  std::uint64_t spooled_ = 0;
  std::vector<std::vector<RowFile::Extent>> pieces_{job::partition_count};  // In the spool, by partition.
};

/// A folder's imports, as rows of a model's tables.
class Imports {
 public:
  Imports() = default;
  /// Each import must fit one of the schema's local tables if `local`, and otherwise one of its shared
  /// tables. The folder may be missing.
  Imports(const std::filesystem::path& folder, Schema schema, bool local);

  [[nodiscard]] bool empty() const { return files_.empty(); }
  [[nodiscard]] std::uint64_t bytes() const;
  [[nodiscard]] Bundle read(std::size_t partition) const;

 private:
  Schema schema_;
  std::map<std::size_t, RowFile> files_;  // By table.
};

}  // namespace fedring::table
