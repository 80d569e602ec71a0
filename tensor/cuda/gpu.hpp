// A GPU, in its primary context, which the CUDA runtime and so PyTorch use too.
#pragma once

#include <array>

#include "tensor/cuda/driver.hpp"
#include "tensor/device.hpp"

namespace fedring::tensor::cuda {

class Gpu final : public Device {
 public:
  explicit Gpu(int ordinal);

  [[nodiscard]] std::string identity() const override { return identity_; }
  [[nodiscard]] std::string name() const override { return name_.data(); }
  Pool& memory() override { return memory_; }
  Pool& staging() override { return staging_; }
  std::unique_ptr<Engine> engine() override;
  void adopt_thread() override;

  [[nodiscard]] CUcontext context() const { return context_; }
  [[nodiscard]] CUfunction kernel() const { return kernel_; }

 private:
  std::string identity_;
  std::array<char, 256> name_{};
  CUcontext context_ = nullptr;  // Never released, since buffers may outlive this object.
  CUfunction kernel_ = nullptr;
  Pool memory_;
  Pool staging_;
};

}  // namespace fedring::tensor::cuda
