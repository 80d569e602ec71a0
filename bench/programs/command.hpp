// Runs the tools that set up a benchmark's network.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <sstream>

#include "bench/programs/drill.hpp"

namespace fedring::bench {

/// Runs the words of `line`, after those of `command`, and returns the output. Throws RunError if it fails.
inline std::string run_command(const std::string& line, std::vector<std::string> command = {}) {
  std::istringstream words(line);
  for (std::string word; words >> word;) command.push_back(word);
  const auto log = std::filesystem::temp_directory_path() / fmt::format("fedring-command-{}.log", ::getpid());
  orchestrator::Child child({command, log});
  Drill::await(line, [&] { return child.exit_status().has_value(); });
  std::string output = child.output();
  remove(log);
  if (!child.exit_status().value().clean()) throw RunError(line + ": " + output);
  return output;
}

}  // namespace fedring::bench
