#include "roles/trainer/round_handoff.hpp"

#include "tests/support/catch.hpp"
#include "update/update.hpp"

namespace fedring::roles::trainer {

TEST_CASE("a restored state reaches the user's thread once even if its round is abandoned") {
  RoundHandoff handoff;
  const StateId saved = std::make_shared<update::StateParts>();
  handoff.put({.ticket = {1}, .saved = saved});
  handoff.abandon();
  CHECK_FALSE(handoff.is_wanted({1}));

  handoff.put({.ticket = {2}});
  CHECK(handoff.take().saved == saved);
  handoff.put({.ticket = {3}});
  CHECK(handoff.take().saved == nullptr);
}

}  // namespace fedring::roles::trainer
