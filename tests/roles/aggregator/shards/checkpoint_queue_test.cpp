#include "roles/aggregator/shards/checkpoint_queue.hpp"

#include "tests/roles/actions.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::aggregator {

TEST_CASE("checkpoints are written one at a time, and later events wait for them") {
  const job::Job job = test::parsed(test::synthetic_job());
  Actions actions;
  ShardCoordinator shards(job::Tier(job), {100}, "a:1", {}, actions);
  CheckpointQueue queue(shards, {.rounds = {Round{1}, Round{2}}}, 2, actions);

  queue.save({.progress = {.finished = {3}}}, false);
  CHECK_FALSE(queue.holds_up());
  queue.record({events::Stopping{{4}}}, {});
  queue.save({.progress = {.finished = {4}}}, false);
  CHECK(queue.holds_up());  // The second checkpoint cannot begin.
  REQUIRE(actions.size() == 1);
  CHECK(std::get<Write>(std::get<Command>(actions[0]).order).finished.value == 3);

  actions.clear();
  shards.hear({LinkId{}, Written{9}});
  queue.note_written();
  REQUIRE(actions.size() == 1);
  const Progress saved = std::get<Save>(actions[0]).progress;
  CHECK(saved.digests.state == 9);
  CHECK(saved.checkpoints().rounds == std::vector{Round{2}, Round{3}});

  actions.clear();
  queue.note_saved();
  CHECK_FALSE(queue.holds_up());
  CHECK(test::all_of_kind<Record>(actions).size() == 1);
  const Write next = std::get<Write>(test::all_of_kind<Command>(actions).at(0).order);
  CHECK(next.finished.value == 4);
  CHECK(next.oldest_kept.value == 2);
}

}  // namespace fedring::roles::aggregator
