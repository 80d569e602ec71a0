#include "roles/shard/dispatcher.hpp"

#include "tests/roles/actions.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::shard {
namespace {

Dispatcher dispatcher_for(const job::Job& job) {
  return {job, [made = std::uint64_t{0}]() mutable { return ModelKey{++made}; }};
}

Aggregate provisional(CandidateVersion candidate, const std::vector<TrainerId>& senders) {
  Aggregate order{.candidate = candidate, .provisional = true, .sends_ahead = true};
  for (const TrainerId& sender : senders) order.terms.push_back({.upload = {sender, {9}}});
  return order;
}

SendModel only_model_in(const Dispatcher::Actions& actions) {
  const auto sent = test::all_of_kind<SendModel>(actions);
  REQUIRE(sent.size() == 1);
  return sent[0];
}

}  // namespace

TEST_CASE("a committer that dials again with the round's model is not sent its slices again") {
  const job::Job job = test::parsed(test::synthetic_job());
  Dispatcher dispatcher = dispatcher_for(job);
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
  Dispatcher dispatcher = dispatcher_for(job);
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
  Dispatcher dispatcher = dispatcher_for(job);
  dispatcher.greet({1}, {{"eu", 0}, {9}});
  dispatcher.greet({2}, {{"us", 0}, {9}});
  dispatcher.obey(BeginRound{.candidate = {101}, .base_version = {{1}}});
  dispatcher.obey(provisional({102}, {{"us", 0}}));
  CHECK(dispatcher.receivers_of({101}) == std::vector{LinkId{1}});
  CHECK(dispatcher.receivers_of({102}) == std::vector{LinkId{2}});
}

TEST_CASE("a withdrawn model stops going to a committer whose commit is left out") {
  const job::Job job = test::parsed(test::synthetic_job());
  Dispatcher dispatcher = dispatcher_for(job);
  dispatcher.greet({1}, {{"eu", 0}, {9}});
  dispatcher.obey(BeginRound{.candidate = {101}, .base_version = {{1}}});
  CHECK(test::all_of_kind<Withdraw>(dispatcher.obey(provisional({102}, {{"eu", 0}, {"us", 0}}))).empty());
  const auto withdrawn = test::all_of_kind<Withdraw>(dispatcher.obey(provisional({103}, {{"us", 0}})));
  REQUIRE(withdrawn.size() == 1);
  CHECK(withdrawn[0].link == LinkId{1});
  CHECK(withdrawn[0].candidate == CandidateVersion{102});
}

TEST_CASE("a provisional model's key goes out only once a round has begun from that model") {
  const job::Job job = test::parsed(test::synthetic_job());
  Dispatcher dispatcher = dispatcher_for(job);
  dispatcher.greet({1}, {{"eu", 0}, {9}});
  dispatcher.obey(BeginRound{.candidate = {101}, .base_version = {{1}}});
  const SendModel withdrawn =
      only_model_in(dispatcher.obey(provisional({102}, {{"eu", 0}, {"us", 0}, {"us", 1}, {"us", 2}})));
  CHECK(withdrawn.key == ModelKey{1});
  CHECK(withdrawn.part.is_encrypted);
  CHECK_FALSE(withdrawn.part.key);
  CHECK(only_model_in(dispatcher.obey(provisional({103}, {{"eu", 0}, {"us", 0}, {"us", 1}}))).key ==
        ModelKey{2});

  SECTION("the round begins from the second candidate") {
    CHECK(only_model_in(dispatcher.obey(BeginRound{.candidate = {103}, .base_version = {{2}}})).part.key ==
          ModelKey{2});
    dispatcher.obey(provisional({104}, {{"eu", 0}, {"us", 0}, {"us", 1}}));
    const SendModel resumed = only_model_in(dispatcher.greet({2}, {{"eu", 1}, {9}}));
    CHECK(resumed.key == ModelKey{2});
    CHECK(resumed.part.key == ModelKey{2});
  }
  SECTION("the round begins from the same model as before") {
    const SendModel same =
        only_model_in(dispatcher.obey(BeginRound{.candidate = {104}, .base_version = {{2}}}));
    CHECK_FALSE(same.part.is_encrypted);
    CHECK_FALSE(same.part.key);
  }
}

TEST_CASE("a masked sum goes to those who have its base, and its seeds only once a round has begun from it") {
  job::Job job = test::parsed(test::synthetic_job());
  job.privacy.threshold = 3;
  Dispatcher dispatcher = dispatcher_for(job);
  dispatcher.greet({1}, {{"eu", 0}, {9}});
  dispatcher.greet({2}, {{"us", 0}, {9}});
  dispatcher.obey(BeginRound{.candidate = {101}, .base_version = {{1}, 55}});
  dispatcher.hear({1}, DeltaBase{55});
  Aggregate order = provisional({102}, {{"asia", 0}, {"eu", 0}, {"us", 0}});
  const SendModel sum = only_model_in(dispatcher.obey(order));
  CHECK(sum.link == LinkId{1});
  CHECK(sum.kept == 55);
  CHECK_FALSE(sum.part.unmasking);
  order.unmasking.emplace();
  CHECK(dispatcher.obey(order).empty());
  CHECK(dispatcher.receivers_of({102}).empty());

  const bool is_the_model = GENERATE(true, false);
  const auto sent = test::all_of_kind<SendModel>(
      dispatcher.obey(BeginRound{.candidate = {is_the_model ? 102U : 103U}, .base_version = {{2}}}));
  REQUIRE(sent.size() == 2);
  CHECK(sent[0].part.unmasking.has_value() == is_the_model);
  CHECK(sent[0].with_slices != is_the_model);
  CHECK(sent[1].with_slices);
}

TEST_CASE("a provisional model goes unencrypted only if it gives nothing away or the job asks for priority") {
  const auto is_encrypted = [](job::Steps::Schedule schedule, const std::vector<TrainerId>& senders) {
    job::Job job = test::parsed(test::synthetic_job());
    job.steps = {schedule};
    Dispatcher dispatcher = dispatcher_for(job);
    dispatcher.greet({1}, {{"eu", 0}, {9}});
    return only_model_in(dispatcher.obey(provisional({102}, senders))).key.has_value();
  };
  using enum job::Steps::Schedule;
  CHECK(is_encrypted(automatic, {{"eu", 0}, {"eu", 1}, {"us", 0}}));
  CHECK(is_encrypted(fifo, {{"eu", 0}, {"eu", 1}, {"us", 0}}));
  CHECK_FALSE(is_encrypted(priority, {{"eu", 0}, {"eu", 1}, {"us", 0}}));
  CHECK_FALSE(is_encrypted(automatic, {{"eu", 0}, {"eu", 1}, {"eu", 2}}));
  CHECK_FALSE(is_encrypted(automatic, {{"eu", 0}, {"us", 0}}));
}

}  // namespace fedring::roles::shard
