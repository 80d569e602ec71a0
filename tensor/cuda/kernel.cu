// The kernel. The build turns it into bytes that the driver loads, so nothing links against CUDA.
#include "tensor/cuda/passes.hpp"

using fedring::tensor::cuda::Launch;
using fedring::tensor::cuda::Pass;
using fedring::tensor::cuda::Report;

extern "C" __global__ void fedring_passes(const __grid_constant__ Launch launch) {
  const Pass& pass = launch.passes[blockIdx.y];
  const std::uint64_t threads = std::uint64_t{gridDim.x} * blockDim.x;
  Report own{};
  for (std::uint64_t i = std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < pass.count; i += threads) {
    apply(pass, i, own);
  }
  if (own.non_finite != 0) atomicMax(&launch.report->non_finite, own.non_finite);
  if (own.fingerprint != 0) atomicAdd(&launch.report->fingerprint, own.fingerprint);
}
