#include "orchestrator/planning/estimate.hpp"

#include "tests/support/catch.hpp"

namespace fedring::orchestrator::planning {
namespace {

constexpr const Compression& uncompressed = compressions[0];

/// The link moves 10 MB/s after its overhead, so the model's 409.6 MB take 40.96 s. A round trains for 50 s.
constexpr Workload example{
    .bytes_per_second = 11e6, .round_trip_s = 0.1, .step_s = 0.5, .steps = 100, .parameters = 102.4e6};

}  // namespace

TEST_CASE("a plain round waits for the larger direction and two round trips") {
  const auto [index, seconds] = GENERATE(Catch::Generators::table<std::size_t, double>(
      {{0, 41.16}, {1, 20.68}, {2, 10.6}, {3, 5.48}, {4, 1.81}}));
  const Estimate estimate = plain_rounds(example, compressions.at(index));
  CHECK(estimate.transfer_s == Approx(seconds));
  CHECK(estimate.share == Approx(50 / (50 + seconds)));
}

TEST_CASE("bf16 saves nothing on 16-bit parameters") {
  Workload workload = example;
  workload.parameter_bytes = 2;
  CHECK(plain_rounds(workload, uncompressed).transfer_s == Approx(20.68));
  CHECK(plain_rounds(workload, compressions[1]).transfer_s == Approx(20.68));
}

TEST_CASE("the delay covers a fragment and a fifth more, where the round has room") {
  // 10.4 s / 4 + 0.2 s is 5.6 steps, and 6.72 with the margin.
  const Estimate roomy = streaming_in(example, compressions[2], 4);
  CHECK(roomy.streaming.value().delay == 7);
  CHECK(roomy.share == 1);
  // 40.96 s / 4 + 0.2 s is 20.88 steps, and 25.06 with the margin. The next fragment allows only 24.
  const Estimate tight = streaming_in(example, uncompressed, 4);
  CHECK(tight.streaming.value().delay == 24);
  CHECK(tight.share == 1);
}

TEST_CASE("training waits for the part of each fragment that outlasts the delay") {
  Workload workload = example;
  workload.steps = 40;
  // Each of 4 fragments takes 10.44 s, of which 9 steps hide 4.5 s. More fragments would hide less.
  const Estimate estimate = best_streaming(workload, uncompressed);
  CHECK(estimate.streaming.value().fragments == 4);
  CHECK(estimate.streaming.value().delay == 9);
  CHECK(estimate.share == Approx(20 / (20 + 4 * 5.94)));
}

TEST_CASE("a hidden link gets the shortest delay, and fewer fragments if round trips dominate") {
  // With int8, 7 and 8 fragments take 1.69 s and 1.5 s, which with the margin are 4.05 and 3.6 steps.
  const Streaming near = best_streaming(example, compressions[2]).streaming.value();
  CHECK(near.fragments == 8);
  CHECK(near.delay == 4);
  // A third of 10.4 s is less than two round trips of 2 s. A half takes 9.2 s, or 22.08 steps with the
  // margin.
  Workload workload = example;
  workload.round_trip_s = 2;
  const Streaming far = best_streaming(workload, compressions[2]).streaming.value();
  CHECK(far.fragments == 2);
  CHECK(far.delay == 23);
}

TEST_CASE("every proposed streaming setting is one that a job may have") {
  Workload workload = example;
  workload.round_trip_s = GENERATE(0.0, 0.1, 10.0);
  for (workload.steps = 1; workload.steps <= 40; ++workload.steps) {
    for (const Compression& compression : compressions) {
      const Streaming streaming = best_streaming(workload, compression).streaming.value();
      REQUIRE(streaming.fragments >= 1);
      REQUIRE(streaming.fragments <= workload.steps);
      REQUIRE(streaming.delay < workload.steps / streaming.fragments);
    }
  }
}

TEST_CASE("the mildest setting has the least compression, and streams only if it must") {
  const auto [steps, compression, streams] =
      GENERATE(Catch::Generators::table<std::uint64_t, std::string, bool>(
          {{1565, "none", false},  // 19 times 41.16 s are 1564.08 steps.
           {1564, "none", true},
           {48, "bf16", true},     // 11 steps hide a fragment of 5.32 s.
           {28, "int8", true}}));  // 6 steps hide a fragment of 2.8 s.
  Workload workload = example;
  workload.steps = steps;
  const Estimate mildest = mildest_setting(workload).value();
  CHECK(mildest.compression == compression);
  CHECK(mildest.streaming.has_value() == streams);
}

TEST_CASE("if no setting hides the link, the round is made just long enough") {
  Workload workload = example;
  workload.steps = 2;
  CHECK(!mildest_setting(workload));
  // 83 steps in 4 fragments wait 4 * (10.44 - 9.5) = 3.76 s for 41.5 s of training, which is 91.7%.
  // 84 steps allow a delay of 20, and wait 1.76 s for 42 s.
  const Estimate longer = with_longer_rounds(workload, uncompressed).value();
  CHECK(longer.streaming.value().steps == 84);
  CHECK(longer.share == Approx(42 / 43.76));
  workload.bytes_per_second = 1;
  workload.steps = most_steps - 10;
  CHECK(!with_longer_rounds(workload, uncompressed));
}

}  // namespace fedring::orchestrator::planning
