// What a trainer's ring and uplink share. It lives on the protocol's thread.
#pragma once

#include <functional>

#include "channels/port.hpp"
#include "roles/trainer_io.hpp"
#include "tensor/device.hpp"
#include "trainer/formats.hpp"
#include "trainer/mailbox.hpp"

namespace fedring::trainer {

struct Workshop {
  channels::Loop& loop;
  channels::Port::Options port;
  std::optional<job::Steps> steps;
  Mailbox& mailbox;
  std::shared_ptr<tensor::Device> device;  ///< Where models, changes and gradients are.
  const Formats& formats;
  std::function<void(const roles::trainer::Input&)> feed;
  /// The trainer's own at first, and the job's from its first model on.
  tensor::Frozen frozen;
  tensor::Pool host_memory;                                   ///< For frozen tensors and optimiser state.
  std::shared_ptr<tensor::Engine> engine = device->engine();  ///< Only the loop's offloaded work uses it.

  [[nodiscard]] bool by_priority() const {
    return steps && steps->schedule == job::Steps::Schedule::priority;
  }

  /// Between the device and the host, off the loop.
  void copy(const tensor::Buffer& out, const tensor::Buffer& in, channels::Callback done) const {
    const auto work = [copier = engine, out, in] {
      copier->copy(out, in);
      copier->settle();
    };
    loop.offload(work, std::move(done));
  }
};

}  // namespace fedring::trainer
