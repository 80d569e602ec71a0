// Reads samples from CSV files, as spreadsheets and people save them. Anything ambiguous is refused.
#pragma once

#include <filesystem>

#include "trainer/builtin/dataset.hpp"

namespace fedring::builtin {

struct CsvColumns {
  job::Mlp model;
  std::string label;
  std::vector<std::string> features;  ///< Empty for all the other columns.
  /// If the file has exactly these features, they are read in this order. This makes the test data match the
  /// training data.
  std::vector<std::string> order;
};

/// Throws InputError with the file, the line, the column and the cause.
Dataset read_csv(const std::filesystem::path& path, const CsvColumns& columns);

/// The same for a file whose `bytes` are already in memory.
Dataset parse_csv(const std::string& file, std::string bytes, const CsvColumns& columns);

}  // namespace fedring::builtin
