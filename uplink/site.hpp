// What an uplink needs of the process that it is in, which is a trainer or a middle aggregator. It lives on
// the protocol's thread.
#pragma once

#include <functional>

#include "channels/framing/port.hpp"
#include "roles/trainer/io.hpp"
#include "tensor/device.hpp"
#include "tensor/slices.hpp"

namespace fedring::uplink {

/// How both ends of the job's uplinks cut and code that shard's part of a model.
tensor::Cutting cutting_of(const job::Job& job, std::size_t shard, std::size_t shards);

/// Follows a model as it is downloaded, while it may yet be withdrawn.
class DownloadObserver {
 public:
  virtual ~DownloadObserver() = default;
  virtual void begin_model(roles::Round round, const tensor::Buffer& live, std::size_t tensors) = 0;
  /// That live tensor of it is whole.
  virtual void note_arrival(std::size_t entry) = 0;
  virtual void confirm(const roles::BaseVersion& base_version, const tensor::Buffer& live) = 0;
};

struct Site {
  channels::Loop& loop;
  channels::Port::Options port;
  const job::Job& job;
  job::TrainerId id;
  const tensor::WeightsLayout& layout;
  std::shared_ptr<tensor::Device> device;  ///< Where models, changes and gradients are.
  std::function<void(const roles::trainer::Input&)> feed;
  /// The trainer's own at first, and the job's from its first model on.
  tensor::Frozen frozen;
  DownloadObserver* observer = nullptr;
  tensor::Pool host_memory;  ///< For frozen tensors, optimiser state, codes and residuals.
  std::shared_ptr<tensor::Engine> engine = device->engine();  ///< Only the loop's offloaded work uses it.

  /// Between the device and the host, off the loop.
  void copy(const tensor::Buffer& out, const tensor::Buffer& in, channels::Callback done) const;
};

}  // namespace fedring::uplink
