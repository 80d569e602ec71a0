// What `fedring doctor` prints: a line for each step, and under one that is not well, the fix.
#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <string>

#include "diagnostics/wording.hpp"

namespace fedring::orchestrator {

class Findings {
 public:
  static void pass(std::string_view step, const std::string& text) { print("ok", step, text); }
  static void skip(std::string_view step, const std::string& text) { print("-", step, text); }

  static void warn(std::string_view step, const std::string& text, const std::string& fix) {
    print("warn", step, text);
    print("", "", "fix: " + fix);
  }

  /// `fix` is empty where the text has it.
  void fail(std::string_view step, const std::string& text, const std::string& fix = {}) {
    failed_ = true;
    print("FAIL", step, text);
    if (!fix.empty()) print("", "", "fix: " + fix);
  }

  [[nodiscard]] bool failed() const { return failed_; }

 private:
  static void print(const char* operation, std::string_view step, const std::string& text) {
    fmt::print("{:<5} {:<23} {}\n", operation, step, printable(text));
    std::fflush(stdout);
  }

  bool failed_ = false;
};

}  // namespace fedring::orchestrator
