// The numbers that a key may have.
#pragma once

#include <cstdint>

namespace fedring::job {

struct Range {
  enum class End : std::uint8_t { included, excluded };

  double low = 0;
  double high = 0;
  End low_end = End::included;
  End high_end = End::included;
};

}  // namespace fedring::job
