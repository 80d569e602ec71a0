#include "roles/trainer/round_handoff.hpp"

#include "tests/support/catch.hpp"

namespace fedring::roles::trainer {

TEST_CASE("a restored state reaches the user's thread once even if its round is abandoned") {
  RoundHandoff handoff;
  handoff.put({.ticket = {1}, .saved = 7});
  handoff.abandon();
  CHECK_FALSE(handoff.is_wanted({1}));

  handoff.put({.ticket = {2}});
  CHECK(std::any_cast<int>(handoff.take().saved) == 7);
  handoff.put({.ticket = {3}});
  CHECK_FALSE(handoff.take().saved.has_value());
}

}  // namespace fedring::roles::trainer
