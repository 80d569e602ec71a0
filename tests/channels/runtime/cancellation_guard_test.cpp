#include "channels/runtime/cancellation_guard.hpp"

#include <functional>
#include <optional>

#include "tests/support/catch.hpp"

namespace fedring::channels {

TEST_CASE("a cancellation stops earlier callbacks and spares later ones") {
  CancellationGuard guard;
  int sum = 0;
  const auto earlier = guard.wrap([&] { sum += 1; });
  guard.cancel();
  const auto later = guard.wrap([&] { sum += 10; });
  earlier();
  later();
  CHECK(sum == 10);
}

TEST_CASE("a guard that one of its callbacks destroys stops the others") {
  std::optional<CancellationGuard> guard(std::in_place);
  bool has_run = false;
  const auto inner = guard->wrap([&] { has_run = true; });
  const auto outer = guard->wrap([&] {
    guard.reset();
    inner();
  });
  outer();
  CHECK_FALSE(has_run);
}

}  // namespace fedring::channels
