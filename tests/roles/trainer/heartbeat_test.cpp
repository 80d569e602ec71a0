
#include "roles/trainer/machine.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::trainer {
namespace {

using std::chrono::seconds;

TEST_CASE(
    "a member with nothing new to say sends three heartbeats in a failure timeout, and others one a second") {
  const job::Job job = test::parsed(test::synthetic_job(R"({"failure_timeout_s": 15})"));
  const Member self{{"eu", 1}, {7}, "here"};
  const Incarnation aggregator{3};
  Time now{};
  Machine machine(job, {self.id, self.incarnation, self.address, job::built_in_tensors(job)}, {}, {}, now);
  const auto beats_on = [&](const Input& input) {
    return std::ranges::count_if(machine.handle(input, now), [](const Action& action) {
      return std::holds_alternative<Announce>(action);
    });
  };
  const auto beats_in = [&](seconds span) {
    std::ptrdiff_t beats = 0;
    for (const Time end = now + span; now < end;) {
      now += tick_period;
      beats += beats_on(Tick{});
    }
    return beats;
  };
  const auto show_view = [&](std::uint64_t number) {
    machine.handle(Noticed{View{aggregator, {number}, {1}, {{{"eu", 0}, {6}, "there"}, self}}}, now);
  };
  machine.handle(BrokerUp{}, now);
  const Noticed heartbeat{AggregatorHeartbeat{
      .incarnation = aggregator, .settings = job::settings_of(job), .failure_timeout = job.failure_timeout}};
  machine.handle(heartbeat, now);
  CHECK(beats_in(seconds(10)) == 10);
  show_view(4);
  CHECK(beats_in(seconds(20)) == 4);
  show_view(5);
  CHECK(beats_in(seconds(1)) == 1);
  CHECK(beats_in(seconds(2)) == 0);
  CHECK(beats_on(heartbeat) == 0);
  CHECK(beats_in(seconds(2)) == 0);
  CHECK(beats_on(heartbeat) == 1);  // The aggregator's next heartbeat would come too late.
  CHECK(beats_in(seconds(4)) == 0);
}

}  // namespace
}  // namespace fedring::roles::trainer
