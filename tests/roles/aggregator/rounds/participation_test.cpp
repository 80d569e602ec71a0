#include "roles/aggregator/rounds/participation.hpp"

#include "roles/aggregator/rounds/idle_round_guard.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::aggregator {

TEST_CASE("a realm takes part once in each round that has its samples") {
  const job::Job job = test::parsed(test::synthetic_job());
  Commits commits;
  commits[{"eu"}].summary.shares = {Share{{"eu", 0}, 5}, Share{{"eu", 1}, 7}};
  commits[{"us"}] = {};

  Participation fresh(job::Tier(job), std::nullopt);
  fresh.note(commits);
  fresh.end_round();
  CHECK(fresh.rounds().value() == events::RoundsByRealm{{"eu", 1}, {"us", 0}});

  Participation resumed(job::Tier(job),
                        Progress{.participation = events::RoundsByRealm{{"eu", 4}, {"us", 2}}});
  resumed.note(commits);
  resumed.end_round();
  CHECK(resumed.rounds().value() == events::RoundsByRealm{{"eu", 5}, {"us", 2}});
}

TEST_CASE("a job that has never trained fails after enough idle rounds with all its trainers") {
  IdleRoundGuard guard(false);
  const IdleRoundGuard::IdleRound idle{.cause = "no samples", .had_everyone = true};
  CHECK_FALSE(guard.count({.cause = "no samples"}, 2).has_value());
  CHECK_FALSE(guard.count(idle, 2).has_value());
  CHECK(guard.count(idle, 2).value() == "no round has changed the model: no samples");
  guard.note_aggregation();
  CHECK_FALSE(guard.count(idle, 2).has_value());
}

}  // namespace fedring::roles::aggregator
