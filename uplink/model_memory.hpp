// The memory in which the protocol's thread keeps models and deltas, in a trainer or in a middle aggregator.
// Only that thread uses it.
#pragma once

#include "channels/runtime/loop.hpp"
#include "tensor/device.hpp"
#include "tensor/weights.hpp"

namespace fedring::uplink {

class ModelMemory {
 public:
  /// `loop` and `layout` must outlive this object.
  ModelMemory(channels::Loop& loop, const tensor::WeightsLayout& layout,
              std::shared_ptr<tensor::Device> device, tensor::Frozen frozen = {})
      : loop_(loop), layout_(layout), device_(std::move(device)), frozen_(std::move(frozen)) {}

  [[nodiscard]] const tensor::WeightsLayout& layout() const { return layout_; }
  /// Where live tensors, deltas and gradients are.
  [[nodiscard]] tensor::Device& device() const { return *device_; }
  /// Only work that is offloaded from the loop may use the engine.
  [[nodiscard]] const std::shared_ptr<tensor::Engine>& engine() const { return engine_; }
  /// For frozen tensors, optimiser state, encoded deltas and residuals.
  tensor::Buffer take_on_host(std::size_t bytes) { return host_.take(bytes); }

  /// The trainer's own frozen tensors at first, and the job's once a model has come.
  [[nodiscard]] const tensor::Frozen& frozen() const { return frozen_; }
  void set_frozen(tensor::Frozen frozen) { frozen_ = std::move(frozen); }

  /// Copies between the device and the host, off the loop, and then calls back on the loop.
  void copy(const tensor::Buffer& out, const tensor::Buffer& in, channels::Callback done) const {
    const auto work = [copier = engine_, out, in] {
      copier->copy(out, in);
      copier->settle();
    };
    loop_.offload(work, std::move(done));
  }

 private:
  channels::Loop& loop_;
  const tensor::WeightsLayout& layout_;
  std::shared_ptr<tensor::Device> device_;
  tensor::Frozen frozen_;
  tensor::Pool host_;
  std::shared_ptr<tensor::Engine> engine_ = device_->engine();
};

}  // namespace fedring::uplink
