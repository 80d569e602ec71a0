// What a trainer's ring and uplink share. It lives on the protocol's thread.
#pragma once

#include <functional>

#include "channels/loop.hpp"
#include "roles/trainer_io.hpp"
#include "tensor/device.hpp"
#include "trainer/formats.hpp"

namespace fedring::trainer {

struct Workshop {
  channels::Loop& loop;
  std::shared_ptr<tensor::Device> device;  ///< Where models, changes and gradients are.
  const Formats& formats;
  std::function<void(const roles::trainer::Input&)> feed;
  /// The trainer's own at first, and the job's from its first model on.
  tensor::Frozen frozen;
  tensor::Pool host_memory;                                   ///< For frozen tensors and optimiser state.
  std::shared_ptr<tensor::Engine> engine = device->engine();  ///< Only the loop's offloaded work uses it.
};

}  // namespace fedring::trainer
