#include "roles/aggregator/shards/shard_coordinator.hpp"

#include "tests/roles/actions.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::aggregator {

TEST_CASE("a coordinator of two shards") {
  job::Job job = test::parsed(test::synthetic_job());
  job.aggregator.shards = 2;
  const Incarnation incarnation{100};
  const LinkId own;
  const LinkId worker{7};
  Actions actions;
  ShardCoordinator shards(job::Tier(job), incarnation, "a:1", {}, actions);
  CHECK(shards.missing() == std::vector<std::string>{"aggregator#1"});
  shards.register_shard(worker, {1, 2, {5}, incarnation, job::settings_of(job), "b:1", incarnation});
  REQUIRE(shards.all_here());

  SECTION("has a model once both have made the newest candidate version") {
    shards.make(Load{});  // Version 101.
    shards.make(Load{});  // Version 102.
    CHECK(test::all_of_kind<Command>(actions).size() == 4);
    shards.hear({own, ModelReady{.candidate = {102}, .digests = {3}}});
    shards.hear({worker, ModelReady{.candidate = {101}, .digests = {50}}});
    CHECK_FALSE(shards.model().has_value());
    shards.hear({worker, ModelReady{.candidate = {102}, .digests = {4}}});
    CHECK(shards.model().value().digests.model == 7);
  }
  SECTION("orders the unmasking once both have the masked sum") {
    Aggregate order{.terms = {{}}};
    shards.aggregate(order);
    order.unmasking.emplace();
    shards.aggregate(order);
    shards.hear({own, ModelReady{.candidate = {101}}});
    CHECK(test::all_of_kind<Command>(actions).size() == 2);
    shards.hear({worker, ModelReady{.candidate = {101}}});
    CHECK_FALSE(shards.model().has_value());
    const Aggregate second = std::get<Aggregate>(test::all_of_kind<Command>(actions).at(3).order);
    CHECK(second.candidate.value == 101);
    CHECK(second.unmasking.has_value());
  }
  SECTION("has an upload once both hold their parts") {
    const UploadId upload{{"eu", 0}, {1}, {1}};
    shards.hear({worker, UploadReceived{.upload = upload, .finite = false}});
    CHECK_FALSE(shards.received(upload).has_value());
    shards.hear({own, UploadReceived{.upload = upload}});
    CHECK_FALSE(shards.received(upload).value().finite);
  }
  SECTION("has a loss only if the shard had been given an order") {
    const bool has_ordered = GENERATE(false, true);
    if (has_ordered) shards.make(Load{});
    shards.lose(worker);
    CHECK_FALSE(shards.all_here());
    CHECK(shards.loss().has_value() == has_ordered);
  }
}

}  // namespace fedring::roles::aggregator
