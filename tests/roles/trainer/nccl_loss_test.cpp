#include "roles/trainer/machine.hpp"
#include "tests/roles/actions.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/jobs.hpp"

namespace fedring::roles::trainer {

TEST_CASE("a trainer that has lost NCCL falls back, tries again or ends its process") {
  using enum NcclLost::Extent;
  const auto [backend, extent, falls_back, ends] =
      GENERATE(Catch::Generators::table<std::optional<job::Backend>, NcclLost::Extent, bool, bool>({
          {std::nullopt, communicator, true, false},
          {std::nullopt, library, true, false},
          {std::nullopt, gpu, false, true},
          {job::Backend::nccl, communicator, false, false},
          {job::Backend::nccl, library, false, true},
          {job::Backend::nccl, gpu, false, true},
      }));
  job::Job job = test::parsed(test::synthetic_job());
  job.trainers.at(0).ring_settings.backend = backend;
  Machine machine(job, {{"eu", 0}, {7}, "here", job::built_in_tensors(job)}, {}, {}, {});
  machine.handle(BrokerUp{}, {});
  const AggregatorHeartbeat aggregator{
      .incarnation = {3}, .settings = job::settings_of(job), .failure_timeout = job.failure_timeout};
  machine.handle(Noticed{aggregator}, {});

  const Actions actions = machine.handle(NcclLost{extent, "it hangs"}, {});
  const auto reports_loss = [](const Announce& announce) {
    return announce.heartbeat.capabilities && announce.heartbeat.capabilities->nccl_fault;
  };
  CHECK(std::ranges::any_of(test::all_of_kind<Announce>(actions), reports_loss) == falls_back);
  CHECK(std::ranges::any_of(test::all_of_kind<Exit>(actions), &Exit::is_stuck) == ends);
  CHECK(test::all_of_kind<Exit>(actions).empty() == !ends);
  CHECK(test::all_of_kind<Warn>(actions).empty() == (falls_back || ends));
}

}  // namespace fedring::roles::trainer
