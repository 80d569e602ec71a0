#include "diagnostics/wording.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace fedring {
namespace {

constexpr std::size_t longest_quote = 80;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

/// The number of edits that turn `a` into `b`, where swapping two neighbours is one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> older(b.size() + 1);
  std::vector<std::size_t> old(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

const std::string* closest(std::string_view word, std::span<const std::string> choices) {
  if (word.size() > longest_quote) return nullptr;
  const std::string wanted = lowercase(word);
  const std::string* best = nullptr;
  std::size_t limit = 2 + wanted.size() / 4;
  for (const std::string& choice : choices) {
    const std::string candidate = lowercase(choice);
    const bool extends = std::min(wanted.size(), candidate.size()) >= 4 &&
                         (wanted.starts_with(candidate) || candidate.starts_with(wanted));
    const std::size_t distance = std::min(edit_distance(wanted, candidate), extends ? 2 : limit);
    if (distance < limit) {
      best = &choice;
      limit = distance;
    }
  }
  return best;
}

/// The length of the control character or change of direction that `text` begins with, or 0.
std::size_t control_at(std::string_view text) {
  const auto begins_in = [text](std::string_view first, std::string_view last) {
    const std::string_view start = text.substr(0, first.size());
    return start >= first && start <= last;
  };
  if (begins_in({"\0", 1}, "\x1f") || text.front() == '\x7f') return 1;
  if (begins_in("\xc2\x80", "\xc2\x9f")) return 2;
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  return begins_in("\xe2\x80\xaa", "\xe2\x80\xae") || begins_in("\xe2\x81\xa6", "\xe2\x81\xa9") ? 3 : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view control = text.substr(0, control_at(text));
    for (const char byte : control) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    if (control.empty()) result += text.front();
    text.remove_prefix(std::max<std::size_t>(control.size(), 1));
  }
  return result;
}

std::string_view clipped(std::string_view text, std::size_t most) {
  while (most > 0 && most < text.size() && continues_character(text[most])) --most;
  return text.substr(0, most);
}

std::string quote(std::string_view text) {
  return fmt::format("\"{}{}\"", printable(clipped(text, longest_quote)),
                     text.size() > longest_quote ? "..." : "");
}

std::string listing(std::span<const std::string> items, std::size_t most) {
  std::string result;
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i) {
    if (i > 0) result += ", ";
    result += printable(items[i]);
  }
  if (items.size() > most) result += fmt::format(" and {} more", items.size() - most);
  return result;
}

std::string suggestion(std::string_view word, std::span<const std::string> choices) {
  if (const std::string* match = closest(word, choices))
    return fmt::format("did you mean {}?", quote(*match));
  return choices.empty() ? "there is nothing to choose from" : "the choices are " + listing(choices);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string byte_size(std::uint64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1000;
  for (const char* unit : {"kB", "MB", "GB"}) {
    if (amount < 1000) return fmt::format("{:.1f} {}", amount, unit);
    amount /= 1000;
  }
  return fmt::format("{:.1f} TB", amount);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

}  // namespace fedring
