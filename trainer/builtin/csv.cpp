#include "trainer/builtin/csv.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "job/text.hpp"
#include "trainer/builtin/csv_records.hpp"
#include "trainer/builtin/data_file.hpp"

namespace fedring::builtin {
namespace {

using job::match_key;

constexpr std::string_view separators = ",;\t|";
constexpr std::size_t most_title_rows = 100;

std::optional<double> to_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end() ? std::optional(value) : std::nullopt;
}

/// The mark in "1,234" or "1.234" may group thousands. The mark in "0,234" or "1,23" cannot.
bool could_group_thousands(std::string_view number) {
  if (number.starts_with('-') || number.starts_with('+')) number.remove_prefix(1);
  const std::size_t mark = number.find_first_of(",.");
  return mark >= 1 && mark <= 3 && number.front() != '0' && number.size() == mark + 4 &&
         number.find_first_not_of("0123456789", mark + 1) == std::string_view::npos;
}

std::size_t filled_cells(const CsvRecords& row) {
  return row.cells().size() - std::ranges::count(row.cells(), "");
}

/// The header is the widest row that names the label column, under any of the separators. A title may name
/// the label too, so a tie goes to the later row, as long as the numbers have not begun.
std::optional<CsvRecords> find_header(std::string_view text, const CsvColumns& columns) {
  const std::string label = match_key(columns.label);
  const auto is_number = [](std::string cell) {
    std::ranges::replace(cell, ',', '.');
    return to_number(cell).has_value();
  };
  std::optional<CsvRecords> best;
  for (const char separator : separators) {
    CsvRecords row(text, separator);
    for (std::size_t i = 0; i <= most_title_rows && row.next(); ++i) {
      const bool has_header =
          best && best->separator() == separator && filled_cells(*best) > columns.model.inputs;
      if (has_header && std::ranges::any_of(row.cells(), is_number)) break;
      if (std::ranges::count(row.cells(), label, match_key) == 0) continue;
      if (!best || std::pair(filled_cells(row), row.line()) > std::pair(filled_cells(*best), best->line()))
        best = row;
    }
  }
  return best;
}

[[noreturn]] void refuse_without_header(const std::string& file, std::string_view text,
                                        const std::string& label) {
  std::optional<CsvRecords> widest;
  for (const char separator : separators) {
    CsvRecords row(text, separator);
    for (std::size_t i = 0; i < 5 && row.next(); ++i) {
      if (!widest || row.cells().size() > widest->cells().size()) widest = row;
    }
  }
  if (!widest) throw InputError(file + ": it is empty");
  if (widest->fault() != nullptr)
    throw InputError(fmt::format("{}:{}: {}", file, widest->line(), widest->fault()));
  const bool numbers =
      std::ranges::count_if(widest->cells(), [](const auto& cell) { return !to_number(cell); }) <= 1 &&
      widest->cells().size() > 1;
  throw InputError(fmt::format("{}:{}: no column is named {} (data.label); {}", file, widest->line(),
                               quote(label),
                               numbers ? "the file needs a header row" : suggestion(label, widest->cells())));
}

class Table {
 public:
  Table(const std::string& file, const CsvRecords& header, const CsvColumns& columns)
      : file_(file), row_(header), header_(header.cells()), model_(columns.model) {
    while (header_.back().empty()) header_.pop_back();  // A separator at the end of each line.
    for (std::size_t i = 0; i < header_.size(); ++i) by_name_.emplace(match_key(header_[i]), i);
    for (const std::string& name : model_.class_names) classes_.emplace(match_key(name), classes_.size());
    label_ = column_named(columns.label);
    choose_features(columns);
  }

  Dataset read() {
    Dataset dataset{.width = features_.size()};
    for (const std::size_t column : features_) dataset.columns.push_back(header_[column]);
    while (row_.next()) {
      check_width();
      for (const std::size_t column : features_)
        dataset.features.push_back(static_cast<float>(number(column)));
      dataset.labels.push_back(model_.class_names.empty() ? class_by_number() : class_by_name());
    }
    // A semicolon is the separator exactly where the comma is the decimal mark.
    const std::optional<std::string>& doubtful = row_.separator() == ';' ? first_point_ : first_comma_;
    if (doubtful && !mark_is_decimal_) {
      throw InputError(*doubtful +
                       " may have a decimal mark or a thousands separator; save the file without thousands "
                       "separators, and with commas between cells and decimal points");
    }
    return dataset;
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    throw InputError(fmt::format("{}:{}: {}", file_, row_.line(), cause));
  }

  [[nodiscard]] std::string cell_place(std::size_t column) const {
    const std::string& cell = row_.cells()[column];
    return fmt::format("{}:{}: column {}: {}", file_, row_.line(), quote(header_[column]),
                       cell.empty() ? "the empty cell" : quote(cell));
  }

  [[nodiscard]] std::size_t column_named(const std::string& name) const {
    const std::string key = match_key(name);
    const std::size_t count = by_name_.count(key);
    if (count == 0) refuse(fmt::format("no column is named {}; {}", quote(name), suggestion(name, header_)));
    if (count > 1) refuse(fmt::format("{} columns are named {}", count, quote(name)));
    return by_name_.find(key)->second;
  }

  void choose_features(const CsvColumns& columns) {
    for (const std::string& name : columns.features) features_.push_back(column_named(name));
    if (!features_.empty()) return;

    std::vector<std::string> names;
    for (std::size_t i = 0; i < header_.size(); ++i) {
      if (i == label_ || header_[i].empty()) continue;  // pandas and R put row numbers in a nameless column.
      features_.push_back(i);
      names.push_back(header_[i]);
    }
    if (features_.size() != model_.inputs) {
      refuse(fmt::format("model.inputs is {}, and the file has {} besides the label: {}{}", model_.inputs,
                         counted(names.size(), "column"), listing(names),
                         names.size() > model_.inputs ? "; list the ones to use in data.features" : ""));
    }
    std::vector<std::size_t> ordered;
    for (const std::string& name : columns.order) {
      if (const auto found = by_name_.find(match_key(name)); found != by_name_.end())
        ordered.push_back(found->second);
    }
    if (std::set(ordered.begin(), ordered.end()) == std::set(features_.begin(), features_.end()))
      features_ = ordered;
  }

  void check_width() const {
    if (row_.fault() != nullptr) refuse(row_.fault());
    std::size_t width = row_.cells().size();
    while (width > header_.size() && row_.cells()[width - 1].empty()) --width;
    if (width != header_.size())
      refuse(fmt::format("the row has {}, and the header has {}", counted(width, "cell"), header_.size()));
  }

  double number(std::size_t column) {
    const std::string& cell = row_.cells()[column];
    std::optional<double> value = to_number(cell);
    if (value && cell.find('.') != std::string::npos && !first_point_) first_point_ = cell_place(column);
    if (!value && std::ranges::count(cell, ',') == 1) {
      std::string pointed = cell;
      std::ranges::replace(pointed, ',', '.');
      value = to_number(pointed);
      if (value && !first_comma_) first_comma_ = cell_place(column);
    }
    if (!mark_is_decimal_ && cell.find_first_of(",.") != std::string::npos)
      mark_is_decimal_ = !could_group_thousands(cell);
    if (!value) throw InputError(cell_place(column) + " is not a number");
    if (!(std::abs(*value) <= std::numeric_limits<float>::max()))
      throw InputError(cell_place(column) + " is not a finite 32-bit number");
    if (first_point_ && first_comma_) {
      throw InputError(
          fmt::format("{} has a comma, and {} has a point; save numbers with one decimal mark and no "
                      "thousands separators",
                      *first_comma_, *first_point_));
    }
    return *value;
  }

  [[nodiscard]] std::uint32_t class_by_number() const {
    std::string cell = row_.cells()[label_];
    std::ranges::replace(cell, ',', '.');
    const std::optional<double> value = to_number(cell);
    if (value && *value >= 0 && *value < model_.classes && *value == std::floor(*value))
      return static_cast<std::uint32_t>(*value);
    throw InputError(fmt::format("{} is not a class number from 0 to {}{}", cell_place(label_),
                                 model_.classes - 1,
                                 value || cell.empty() ? "" : "; to use names, list them in model.classes"));
  }

  [[nodiscard]] std::uint32_t class_by_name() const {
    const std::string& cell = row_.cells()[label_];
    if (const auto found = classes_.find(match_key(cell)); found != classes_.end()) return found->second;
    throw InputError(fmt::format("{} is not in model.classes; {}", cell_place(label_),
                                 suggestion(cell, model_.class_names)));
  }

  const std::string& file_;
  CsvRecords row_;
  std::vector<std::string> header_;
  const job::Mlp& model_;
  std::multimap<std::string, std::size_t> by_name_;
  std::map<std::string, std::uint32_t> classes_;
  std::size_t label_ = 0;
  std::vector<std::size_t> features_;

  // Where each decimal mark was first seen.
  std::optional<std::string> first_point_;
  std::optional<std::string> first_comma_;
  bool mark_is_decimal_ = false;
};

}  // namespace

Dataset parse_csv(const std::string& file, std::string bytes, const CsvColumns& columns) {
  if (bytes.starts_with(std::string_view("\0\0\x08", 3))) {
    throw InputError(file + R"(: it is an IDX file; name it as {"images": ..., "labels": ...})");
  }
  try {
    bytes = job::decode_text(std::move(bytes));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: not a CSV file: {}", file, error.what()));
  }
  const std::optional<CsvRecords> header = find_header(bytes, columns);
  if (!header) refuse_without_header(file, bytes, columns.label);
  return Table(file, *header, columns).read();
}

Dataset read_csv(const std::filesystem::path& path, const CsvColumns& columns) {
  return parse_csv(path.string(), read_data_file(path), columns);
}

}  // namespace fedring::builtin
