// Who a trainer is and where it connects, from its options, its environment and the job file.
#pragma once

#include "job/job.hpp"
#include "trainer/run.hpp"

namespace fedring::trainer {

struct Setup {
  job::Job job;
  job::TrainerId id;
  job::Address broker;
  std::optional<job::Address> listen;
  std::filesystem::path out;

  [[nodiscard]] const job::RingSettings& ring_settings() const {
    return job.role_in(id.realm)->ring_settings;
  }
  [[nodiscard]] bool has_ring() const { return job.role_in(id.realm)->ring.has_value(); }
  [[nodiscard]] bool ring_syncs_gradients() const {
    return job.role_in(id.realm)->ring == job::Sync::gradients;
  }
};

/// Throws InputError.
Setup resolve(const JoinOptions& options);

}  // namespace fedring::trainer
