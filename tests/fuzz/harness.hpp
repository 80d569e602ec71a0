// What the fuzzers' targets share.
#pragma once

#include <filesystem>
#include <stdexcept>

#include "tests/fuzz/targets.hpp"

namespace fedring::fuzz {

using Seeds = std::vector<std::string>;

Targets connection_targets();
Targets message_targets();
Targets stored_file_targets();
Targets user_file_targets();

inline void require_invariant(bool invariant) {
  if (!invariant) throw std::logic_error("a parser accepted something that breaks its invariant");
}

template <class Refusal, class Parse>
bool accepts(Parse parse) {
  try {
    parse();
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

/// Gives every parser its turn, even after one has accepted.
template <class Refusal, class... Parsers>
bool any_accepts(Parsers... parsers) {
  return (static_cast<int>(accepts<Refusal>(parsers)) + ...) > 0;
}

/// For parsers that are slow to refuse. The first byte chooses one of them, which gets the other bytes.
template <class Refusal>
bool chosen_accepts(const std::string& bytes, std::initializer_list<void (*)(const std::string&)> parsers) {
  if (bytes.empty()) return false;
  const auto parse = std::data(parsers)[static_cast<unsigned char>(bytes.front()) % parsers.size()];
  return accepts<Refusal>([&] { parse(bytes.substr(1)); });
}

/// Puts the first seed to the first of those parsers, and so on.
inline Seeds numbered(Seeds seeds) {
  for (char number = 0; std::string & seed : seeds) seed.insert(seed.begin(), number++);
  return seeds;
}

/// A folder in memory that lasts as long as the process.
const std::filesystem::path& scratch();
/// Writes a file below that folder, and returns its path.
std::filesystem::path file_of(const std::filesystem::path& name, std::string_view bytes);

template <class Plain>
std::string bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Takes a value off the front. Bytes that are missing are zero.
template <class Plain>
Plain take(std::string_view& bytes) {
  Plain value{};
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&value), sizeof value));
  return value;
}

}  // namespace fedring::fuzz
