#include "roles/aggregator/rounds/round_policy.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::aggregator {
namespace {

/// From trainer 0 of the realm, which has all the samples.
PendingCommit pending_commit(const std::string& realm, std::uint64_t samples, Round round) {
  const TrainerId sender{realm, 0};
  Summary summary;
  if (samples > 0) summary.shares.push_back({sender, samples});
  return {.upload = {sender, {1}, {1}}, .samples = samples, .summary = summary, .round = round};
}

/// Counts a commit that began in `round`, while that round is open.
void count_commit(RoundCommits& commits, const std::string& realm, std::uint64_t samples, Round round = {1}) {
  commits.add_pending({realm}, pending_commit(realm, samples, round));
  REQUIRE(commits.count({realm}, {.round = round}, round, {}).empty());
}

}  // namespace

TEST_CASE("a commit is pending until it is counted, and an empty commit does not help to reach a target") {
  RoundCommits commits(OutlierGuard(100, {}));
  commits.add_pending({"eu"}, pending_commit("eu", 30, {2}));
  commits.add_pending({"us"}, pending_commit("us", 0, {1}));
  CHECK(commits.pending_rings() == std::vector{RingId{"us"}, RingId{"eu"}});
  CHECK(commits.counted().empty());

  CHECK(commits.count({"us"}, {.round = {1}, .has_tensors = false}, {2}, {}).empty());
  CHECK(commits.has_counted({"us"}));
  CHECK_FALSE(commits.reaches(1));

  CHECK(commits.count({"eu"}, {.round = {2}}, {2}, std::chrono::milliseconds(1500)).empty());
  CHECK(commits.pending().empty());
  CHECK(commits.counted().at({"eu"}).phases.upload == 1.5);
  CHECK(commits.reaches(1));
  CHECK_FALSE(commits.reaches(2));
}

TEST_CASE("a commit that is not finite counts without its samples") {
  RoundCommits commits(OutlierGuard(100, {}));
  commits.add_pending({"eu"}, pending_commit("eu", 30, {1}));
  const auto rejections = commits.count({"eu"}, {.round = {1}, .finite = false}, {1}, {});
  REQUIRE(rejections.size() == 1);
  CHECK(std::get<events::Rejected>(rejections[0]).cause == "its commit holds NaN or Inf");
  CHECK(commits.has_counted({"eu"}));
  CHECK(commits.usable() == 0);
}

TEST_CASE("synchronous rounds weigh commits by their samples, in order of ring") {
  const job::Job job = test::parsed(test::synthetic_job());
  const auto policy = round_policy_of(job::Tier(job));
  RoundCommits commits(OutlierGuard(100, {}));
  count_commit(commits, "us", 30);
  count_commit(commits, "eu", 10);
  const Aggregate order = policy->aggregation(commits.counted(), {1});
  REQUIRE(order.terms.size() == 2);
  CHECK(order.terms[0].upload.sender.realm == "eu");
  CHECK(order.terms[0].weight == 0.25);
  CHECK(order.terms[1].weight == 0.75);
  CHECK(order.terms[1].gives_arrays);
  CHECK_FALSE(policy->accepts_commit(false));
  CHECK(policy->stragglers() == RoundPolicy::Stragglers::rejected);
}

TEST_CASE("asynchronous rounds weigh commits by their staleness, and stop counting at the target") {
  job::Job job = test::parsed(test::synthetic_job());
  job.aggregator.asynchronous = true;
  job.aggregator.target = 2;
  const auto policy = round_policy_of(job::Tier(job));
  RoundCommits commits(OutlierGuard(100, {}));
  count_commit(commits, "eu", 10, {4});
  CHECK(policy->has_room(commits));
  count_commit(commits, "us", 30, {1});
  CHECK_FALSE(policy->has_room(commits));
  const Aggregate order = policy->aggregation(commits.counted(), {4});
  REQUIRE(order.terms.size() == 2);
  CHECK(order.terms[0].weight == 0.5);   // 1 / (2 * sqrt(1 + 0))
  CHECK(order.terms[1].weight == 0.25);  // 1 / (2 * sqrt(1 + 3))
  CHECK(order.terms[1].stale.value == 1);
}

TEST_CASE("a pending commit weighs by the samples that it has announced") {
  RoundCommits commits(OutlierGuard(100, {}));
  count_commit(commits, "eu", 10);
  commits.add_pending({"us"}, {.samples = 30});
  CHECK(weighted_by_samples(commits.counted(), commits.pending()).at(1).weight == 0.75);
}

}  // namespace fedring::roles::aggregator
