#include "roles/trainer/retention.hpp"

#include "tests/support/catch.hpp"

namespace fedring::roles::trainer {

TEST_CASE("a trainer restores the newest state from before the round, and never a later one") {
  const Restore round_5{.base_version = {.round = {5}}};
  CHECK(state_to_restore({}, round_5).kind == StateChoice::Kind::initial);

  const StateChoice fitting = state_to_restore({{0}, {3}, {5}}, round_5);
  CHECK(fitting.kind == StateChoice::Kind::saved);
  CHECK(fitting.round.value == 3);

  const StateChoice later = state_to_restore({{5}, {6}}, round_5);
  CHECK(later.kind == StateChoice::Kind::too_new);
  CHECK(later.round.value == 5);
}

TEST_CASE("a round that only some ranks of a process group have saved is unfinished") {
  const auto unfinished = [](const std::vector<SavedRounds>& ranks) { return unfinished_save(ranks); };
  CHECK(unfinished({{{2}, {4}}, {{2}}}) == Round{4});
  CHECK_FALSE(unfinished({{{2}, {4}}, {{2}, {4}}}));
  CHECK_FALSE(unfinished({{{2}, {3}, {4}}, {{2}}}));  // The second rank has been away.
  CHECK_FALSE(unfinished({{{2}, {4}}, {}}));
}

}  // namespace fedring::roles::trainer
