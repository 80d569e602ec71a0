// Who a trainer is and where it connects, from its options, its environment and the job file.
#pragma once

#include "channels/framing/port.hpp"
#include "trainer/api/run.hpp"

namespace fedring::trainer {

struct Setup {
  job::Job job;
  job::TrainerId id;
  std::uint32_t on_host = 0;  ///< The trainer's local rank.
  channels::Port::Options port;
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
Setup resolve(const JoinOptions& options, const std::optional<ProcessGroup>& group = {});

}  // namespace fedring::trainer
