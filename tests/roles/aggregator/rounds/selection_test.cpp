#include "roles/aggregator/rounds/selection.hpp"

#include "tests/support/catch.hpp"

namespace fedring::roles::aggregator {
namespace {

BaseVersion start_of(std::uint64_t round) { return {.round = {round}}; }

bool is_at_work(const RingId& /*ring*/) { return true; }

}  // namespace

TEST_CASE("a selected ring that goes away is replaced, and the closing round is for all rings") {
  std::set<RingId> present{{"a"}, {"b"}, {"c"}, {"d"}};
  Selection selection(job::Selector{.count = 2}, std::nullopt, 7);
  selection.begin(start_of(1), is_at_work);
  const std::vector<RingId> first = selection.fill(present, 1);
  REQUIRE(first.size() == 2);
  CHECK(selection.fill(present, 1).empty());

  present.erase(first[0]);
  const std::vector<RingId> replacements = selection.fill(present, 1);
  REQUIRE(replacements.size() == 1);
  CHECK(std::ranges::count(first, replacements[0]) == 0);

  selection.begin({.round = {2}, .closing = true}, is_at_work);
  CHECK_FALSE(selection.is_partial());
}

TEST_CASE("an asynchronous ring keeps its base version until it is too far behind") {
  Selection selection(std::nullopt, 2, 7);
  selection.begin(start_of(1), is_at_work);
  selection.fill({{"slow"}}, 1);
  CHECK(selection.begin(start_of(3), is_at_work).empty());
  CHECK(selection.base_version_of({"slow"}) == start_of(1));
  CHECK(selection.under_way() == std::vector{Round{1}});
  CHECK(selection.begin(start_of(4), is_at_work) == std::vector{RingId{"slow"}});
  CHECK_FALSE(selection.base_version_of({"slow"}).has_value());
}

}  // namespace fedring::roles::aggregator
