#include "job/names.hpp"

#include <fmt/core.h>
#include <utf8.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "diagnostics/wording.hpp"

namespace fedring::job {
namespace {

constexpr std::size_t longest_name = 64;
constexpr std::size_t longest_realm = 200;

bool fits_a_name(char32_t c) {
  if (c < 0x80) return std::isalnum(static_cast<int>(c)) != 0 || c == '-' || c == '_' || c == '.';
  // A broker disconnects a client whose topic has a control character or one of Unicode's non-characters.
  return c > 0xA0 && (c < 0xFDD0 || c > 0xFDEF) && (c & 0xFFFEU) != 0xFFFE;
}

}  // namespace

std::optional<std::string> fault_in_name(std::string_view name) {
  if (name.empty()) return "a name cannot be empty";
  if (name.size() > longest_name) return fmt::format("{} is longer than {} bytes", quote(name), longest_name);
  if (!utf8::is_valid(name) || !std::ranges::all_of(utf8::utf8to32(name), fits_a_name)) {
    return fmt::format(R"({} is unfit for an MQTT topic; use letters, digits, "-", "_" and ".")",
                       quote(name));
  }
  if (name.starts_with('-') || name.starts_with('.')) {
    return fmt::format("{} must start with a letter or a digit", quote(name));
  }
  return std::nullopt;
}

std::optional<std::string> fault_in_realm(std::string_view realm) {
  if (realm.size() > longest_realm)
    return fmt::format("{} is longer than {} bytes", quote(realm), longest_realm);
  for (std::size_t begin = 0; begin <= realm.size();) {
    const std::string_view part = realm.substr(begin, realm.find('/', begin) - begin);
    if (auto fault = fault_in_name(part)) return fault;
    if (part.find_first_not_of("0123456789") == std::string_view::npos) {
      return fmt::format("{} would read as a trainer's index; put a letter in it", quote(part));
    }
    begin += part.size() + 1;
  }
  return std::nullopt;
}

std::string flat_realm(std::string_view realm) {
  std::string flat(realm);
  std::ranges::replace(flat, '/', ':');
  return flat;
}

bool is_within(std::string_view realm, std::string_view outer) {
  return outer.empty() || realm == outer || (realm.starts_with(outer) && realm[outer.size()] == '/');
}

std::string TrainerId::text() const {
  return realm + "/" + (is_aggregator() ? "aggregator" : std::to_string(index));
}

std::optional<TrainerId> TrainerId::parse(std::string_view text) {
  const std::size_t slash = text.rfind('/');
  if (slash == std::string_view::npos || fault_in_realm(text.substr(0, slash))) return std::nullopt;
  if (text.substr(slash + 1) == "aggregator") return aggregator_of(std::string(text.substr(0, slash)));
  std::uint32_t index = 0;
  const auto [end, error] = std::from_chars(text.begin() + slash + 1, text.end(), index);
  if (error != std::errc{} || end != text.end() || index > max_trainer_index) return std::nullopt;
  return TrainerId{std::string(text.substr(0, slash)), index};
}

}  // namespace fedring::job
