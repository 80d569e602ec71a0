#include "roles/aggregator/heartbeat_sender.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::aggregator {

TEST_CASE("a root gives way to an older run and a middle aggregator only to a newer incarnation") {
  using enum HeartbeatSender::Sender;
  const job::Job job = test::parsed(test::synthetic_job(R"({
      "roles": {"region": {"kind": "aggregator", "realms": {"eu": 1, "us": 1}}},
      "channels": {"uplink": {"pair": ["trainer", "region"]}, "global": {"pair": ["region", "aggregator"]}}})"));
  const auto [is_root, incarnation, run, expected] =
      GENERATE(Catch::Generators::table<bool, std::uint64_t, std::uint64_t, HeartbeatSender::Sender>({
          {true, 19, 5, weaker_rival},
          {true, 21, 5, stronger_rival},
          {true, 19, 4, stronger_rival},
          {true, 21, 6, weaker_rival},
          {false, 19, 4, weaker_rival},
          {false, 21, 6, stronger_rival},
      }));
  const job::Tier tier = is_root ? job::Tier(job) : job::Tier::middles(job).at(0);
  Actions actions;
  const HeartbeatSender sender(tier, {20}, {5}, "here", actions);
  CHECK(sender.sender_of({.incarnation = {incarnation}, .run = {run}, .realm = tier.realm()}) == expected);
}

}  // namespace fedring::roles::aggregator
