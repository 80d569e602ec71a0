#include "update/codecs/selection.hpp"

#include <hwy/targets.h>

#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/catch.hpp"

namespace fedring::update::codecs {

TEST_CASE("the selection equals a stable sort by magnitude") {
  const std::size_t count = GENERATE(1, 17, 64, 65, 1000, 4095, 4096);
  const std::size_t one_in = GENERATE(16, 64);
  const int distinct = GENERATE(0, 1, 50, 1'000'000);
  const std::size_t period = GENERATE(1, 100, 256);  // Only one number in so many is not zero.
  std::mt19937 random(count + distinct);
  std::vector<float> values(count);
  for (std::size_t i = period / 2; i < count; i += period)
    values[i] = static_cast<float>(std::uniform_int_distribution(-distinct, distinct)(random));

  std::vector<std::uint16_t> expected(count);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::sort(expected, {}, [&](std::uint16_t i) { return std::pair(-std::abs(values[i]), i); });
  expected.resize((count + one_in - 1) / one_in);
  std::ranges::sort(expected);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::vector<std::uint16_t> indices(expected.size());
    select_largest(indices, values);
    hwy::SetSupportedTargetsForTest(0);
    CAPTURE(count, one_in, distinct, period, hwy::TargetName(target));
    REQUIRE(indices == expected);
  }
}

}  // namespace fedring::update::codecs
