// What a trainer's ring and uplink share. It lives on the protocol's thread.
#pragma once

#include <functional>

#include "channels/loop.hpp"
#include "roles/trainer_io.hpp"
#include "trainer/formats.hpp"

namespace fedring::trainer {

struct Workshop {
  channels::Loop& loop;
  tensor::Pool& pool;
  const Formats& formats;
  std::function<void(const roles::trainer::Input&)> feed;
  /// The trainer's own at first, and the job's from its first model on.
  tensor::Frozen frozen;
};

}  // namespace fedring::trainer
