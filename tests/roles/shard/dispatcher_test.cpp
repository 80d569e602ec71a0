#include "roles/shard/dispatcher.hpp"

#include "tests/roles/actions.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::shard {

TEST_CASE("a committer that dials again with the round's model is not sent its slices again") {
  const job::Job job = test::parsed(test::synthetic_job());
  Dispatcher dispatcher(job);
  const BaseVersion first{{1}, 55};
  CHECK(dispatcher.greet({1}, {{"eu", 0}, {9}}).empty());
  const auto opening = dispatcher.obey(BeginRound{.candidate = {101}, .base_version = first});
  CHECK(std::get<SendModel>(opening.at(0)).with_slices);

  const auto again = dispatcher.greet({2}, {{"eu", 0}, {9}, first});
  REQUIRE(again.size() == 2);
  CHECK(std::get<HangUp>(again[0]).link.value == 1);
  CHECK(std::get<SendModel>(again[1]).part.state == ModelPart::State::held);
  CHECK_FALSE(std::get<SendModel>(again[1]).with_slices);
}

TEST_CASE("the model of a round by invitation goes only to the invited rings") {
  const job::Job job = test::parsed(test::synthetic_job());
  Dispatcher dispatcher(job);
  dispatcher.greet({1}, {{"eu", 0}, {9}});
  dispatcher.greet({2}, {{"us", 0}, {9}});
  CHECK(
      dispatcher.obey(BeginRound{.candidate = {101}, .base_version = {{1}}, .by_invitation = true}).empty());
  const auto sent = test::all_of_kind<SendModel>(dispatcher.obey(Invite{{RingId{"us"}}}));
  REQUIRE(sent.size() == 1);
  CHECK(sent[0].link.value == 2);
  CHECK(dispatcher.receivers_of({101}) == std::vector{LinkId{2}});
}

TEST_CASE("provisional weights go only to the committers whose commits are being aggregated") {
  const job::Job job = test::parsed(test::synthetic_job());
  Dispatcher dispatcher(job);
  dispatcher.greet({1}, {{"eu", 0}, {9}});
  dispatcher.greet({2}, {{"us", 0}, {9}});
  dispatcher.obey(BeginRound{.candidate = {101}, .base_version = {{1}}});
  Aggregate order;
  order.candidate = {102};
  order.terms.push_back({.upload = {{"us", 0}, {9}}});
  order.sends_ahead = true;
  dispatcher.obey(order);
  CHECK(dispatcher.receivers_of({101}) == std::vector{LinkId{1}});
  CHECK(dispatcher.receivers_of({102}) == std::vector{LinkId{2}});
}

}  // namespace fedring::roles::shard
