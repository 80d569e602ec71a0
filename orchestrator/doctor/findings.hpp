// What `fedring doctor` prints: a line for each check, and a fix under each warning or failure.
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

  /// `fix` is empty if `text` already says what to do.
  void fail(std::string_view step, const std::string& text, const std::string& fix = {}) {
    failed_ = true;
    print("FAIL", step, text);
    if (!fix.empty()) print("", "", "fix: " + fix);
  }

  [[nodiscard]] bool failed() const { return failed_; }

 private:
  static void print(const char* label, std::string_view step, const std::string& text) {
    fmt::print("{:<5} {:<23} {}\n", label, step, printable(text));
    std::fflush(stdout);
  }

  bool failed_ = false;
};

}  // namespace fedring::orchestrator
