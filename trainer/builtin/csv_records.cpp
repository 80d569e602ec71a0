#include "trainer/builtin/csv_records.hpp"

#include <algorithm>
#include <array>

namespace fedring::builtin {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::array<std::string_view, 3> spaces{" ", "\t", "\u00A0"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : spaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace

bool CsvRecords::next() {
  while (!rest_.empty()) {
    line_ = next_line_++;
    cells_.clear();
    fault_ = nullptr;
    for (bool more = true; more;) {
      if (cells_.size() == most_cells) {
        fault_ = "the row has more than the limit of 2,097,152 cells";
        rest_ = {};
        break;
      }
      cells_.push_back(read_cell());
      more = rest_.starts_with(separator_);
      rest_.remove_prefix(std::min<std::size_t>(rest_.size(), 1));
    }
    if (fault_ != nullptr || !std::ranges::all_of(cells_, &std::string::empty)) return true;
  }
  return false;
}

std::string CsvRecords::read_cell() {
  std::string cell;
  while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  while (rest_.starts_with('"')) {
    const std::size_t end = rest_.find('"', 1);
    if (end == std::string_view::npos) {
      fault_ = "a quote is not closed";
      rest_ = {};
      break;
    }
    const std::string_view inside = rest_.substr(1, end - 1);
    next_line_ += std::ranges::count(inside, '\n');
    cell += inside;
    rest_.remove_prefix(end + 1);
    if (rest_.starts_with('"')) cell += '"';  // Two quotes in a row stand for one.
  }
  const auto* const end =
      std::ranges::find_if(rest_, [this](char c) { return c == separator_ || c == '\n'; });
  cell.append(rest_.begin(), end);
  rest_ = {end, rest_.end()};
  return std::string(trimmed(cell));
}

}  // namespace fedring::builtin
