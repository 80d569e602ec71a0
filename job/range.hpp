// The numbers that a key may have.
#pragma once

#include <cstdint>
#include <string>

namespace fedring::job {

struct Range {
  enum class End : std::uint8_t { included, excluded };

  double low = 0;
  double high = 0;
  End low_end = End::included;
  End high_end = End::included;

  [[nodiscard]] bool contains(double number) const;
  /// "a number above 0 and at most 1".
  [[nodiscard]] std::string text() const;
};

}  // namespace fedring::job
