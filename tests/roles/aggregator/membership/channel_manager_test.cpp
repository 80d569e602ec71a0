#include "roles/aggregator/membership/channel_manager.hpp"

#include "tests/roles/actions.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::aggregator {

TEST_CASE("a ring of two admitted trainers") {
  const job::Job job = test::parsed(test::synthetic_job(R"({"failure_timeout_s": 10})"));
  const job::Tier tier(job);
  const Incarnation incarnation{100};
  Actions actions;
  ChannelManager members(tier, incarnation, {tier, std::nullopt, UINT64_MAX}, actions);
  const auto hear = [&](std::uint32_t index, std::uint64_t sequence, Time now) {
    members.hear({.id = {"eu", index},
                  .incarnation = {1},
                  .sequence = sequence,
                  .aggregator = incarnation,
                  .tensors = job::built_in_tensors(job)},
                 now);
  };
  const auto view = [&] { return members.views().at({"eu"}); };

  members.hear_own_heartbeat({});
  hear(1, 1, {});
  hear(0, 1, {});
  CHECK(members.views().empty());  // Both are pending until a round boundary.
  members.admit({1}, {}, [](const RingId&) { return false; });
  REQUIRE(view().members.size() == 2);
  CHECK(view().number.value == 101);
  CHECK(view().committing().id.text() == "eu/0");
  actions.clear();

  SECTION("gets a new committer when the committer is silent for a failure timeout") {
    for (std::uint64_t second = 1; second <= 10; ++second) {
      CHECK(actions.size() == second - 1);  // Only the view, which is sent again for each heartbeat.
      const Time now = std::chrono::seconds(second);
      members.hear_own_heartbeat(now);
      hear(1, 1 + second, now);
      members.tick(now);
    }
    CHECK(view().number.value == 102);
    CHECK(view().members.size() == 1);
    CHECK(view().committing().id.text() == "eu/1");
    CHECK(std::get<events::Leave>(test::all_of_kind<Record>(actions).at(0).event).cause ==
          "it was silent for 10 s");
  }
  SECTION("loses nobody while the aggregator does not hear itself") {
    members.tick(std::chrono::seconds(60));
    members.hear_own_heartbeat(std::chrono::seconds(61));
    members.tick(std::chrono::seconds(61));
    CHECK(actions.empty());
    CHECK(view().members.size() == 2);
  }
}

TEST_CASE("the ranks of a process group are admitted and dropped together") {
  const job::Job job = test::parsed(test::synthetic_job());
  const job::Tier tier(job);
  const Incarnation incarnation{100};
  Actions actions;
  ChannelManager members(tier, incarnation, {tier, std::nullopt, UINT64_MAX}, actions);
  const auto hear = [&](std::uint32_t rank, std::uint64_t start, TrainerHeartbeat::State state = {}) {
    members.hear({.id = {"eu", rank},
                  .incarnation = {start},
                  .state = state,
                  .sequence = state == TrainerHeartbeat::State::alive ? 1U : 2U,
                  .aggregator = incarnation,
                  .tensors = job::built_in_tensors(job),
                  .capabilities = Capabilities{.group = GroupIdentity{{start}, 2}}},
                 {});
    members.admit({1}, {}, [](const RingId&) { return false; });
  };

  members.hear_own_heartbeat({});
  hear(0, 1);
  hear(1, 2);  // A rank of the group's next start.
  CHECK(members.views().empty());
  CHECK_FALSE(members.has_come({"eu", 0}));

  hear(0, 2);
  CHECK(members.views().at({"eu"}).members.size() == 2);

  hear(1, 2, TrainerHeartbeat::State::left);
  CHECK(members.trainers().empty());
}

}  // namespace fedring::roles::aggregator
