// For names that no other process may guess or repeat. Any thread may call this.
#pragma once

#include <fmt/core.h>

#include <random>

namespace fedring::channels {

/// Sixteen hexadecimal digits.
inline std::string random_word() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace fedring::channels
