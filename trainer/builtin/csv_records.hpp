// Splits CSV text into records and cells, without interpreting them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fedring::builtin {

class CsvRecords {
 public:
  static constexpr std::size_t most_cells = std::size_t{1} << 21U;

  /// `text` has "\n" line ends, and must outlive this object.
  CsvRecords(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// Moves to the next record that is not empty. Returns false at the end.
  bool next();

  /// Without quotes and surrounding spaces.
  [[nodiscard]] const std::vector<std::string>& cells() const { return cells_; }
  /// The line on which the record starts, from 1.
  [[nodiscard]] std::size_t line() const { return line_; }
  [[nodiscard]] char separator() const { return separator_; }
  /// Why the record could not be read to its end, or null.
  [[nodiscard]] const char* fault() const { return fault_; }

 private:
  std::string read_cell();

  std::string_view rest_;
  char separator_;
  std::vector<std::string> cells_;
  std::size_t line_ = 0;
  std::size_t next_line_ = 1;
  const char* fault_ = nullptr;
};

}  // namespace fedring::builtin
