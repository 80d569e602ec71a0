// Checks that a drill's trainer never lost the state of a round in which it counted.
#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "diagnostics/error.hpp"

namespace fedring::bench {

/// Begins a line of a trainer's log. The line goes on with a round, and the round whose state it began with.
inline constexpr std::string_view state_mark = "round-and-state";

/// Returns how many rounds it could check. Throws RunError if one of the `counted` rounds began with an older
/// state than that of the one before.
inline std::uint64_t audit_states(const std::filesystem::path& log, const std::set<std::uint64_t>& counted) {
  std::map<std::uint64_t, std::uint64_t> states;  // A round that was run again has its last line.
  std::ifstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string mark;
    std::uint64_t round = 0;
    if (words >> mark >> round && mark == state_mark) words >> states[round];
  }
  if (states.empty()) return 0;
  for (std::uint64_t last = 0; const std::uint64_t round : counted) {
    if (states[round] < last) {
      throw RunError(fmt::format("{}: round {} began with the state of round {}, though round {} had counted",
                                 log.string(), round, states[round], last));
    }
    last = round;
  }
  return counted.size();
}

}  // namespace fedring::bench
