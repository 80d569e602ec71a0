// What the fuzzers feed. Each target takes any bytes, and may only accept them or refuse them cleanly.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fedring::fuzz {

struct Target {
  std::string_view name;
  /// Returns whether the bytes were accepted.
  bool (*parse)(const std::string& bytes);
  /// Valid inputs to start from.
  std::vector<std::string> (*seeds)();
};

using Targets = std::vector<Target>;

/// Throws std::out_of_range for an unknown name.
const Target& target_named(std::string_view name);
const Targets& all_targets();

}  // namespace fedring::fuzz
