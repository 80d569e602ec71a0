// A short, seeded run of what scripts/fuzz does at length.
#include <array>
#include <random>

#include "tests/fuzz/targets.hpp"
#include "tests/support/catch.hpp"

namespace fedring::fuzz {

TEST_CASE("every parser takes its seeds and refuses their mutations only cleanly") {
  std::mt19937 random(1);
  for (const Target& target : all_targets()) {
    CAPTURE(target.name);
    int refused = 0;
    for (const std::string& seed : target.seeds()) {
      REQUIRE(target.parse(seed));
      for (int i = 0; i < 500; ++i) {
        std::string bytes = seed;
        const std::array draws{random(), random(), random(), random()};
        bytes.replace(draws[0] % bytes.size(), draws[1] % 3, draws[2] % 3, bytes[draws[3] % bytes.size()]);
        CAPTURE(bytes);
        REQUIRE_NOTHROW(refused += target.parse(bytes) ? 0 : 1);
      }
    }
    CHECK(refused > 0);
  }
}

}  // namespace fedring::fuzz
