// Replaces this folder's other files in a build without the CUDA toolkit.
#include "diagnostics/error.hpp"
#include "tensor/device.hpp"

namespace fedring::tensor {

int count_gpus() {
  throw InputError("there is no GPU to be had: this fedring was built without the CUDA toolkit");
}

std::shared_ptr<Device> open_gpu(int /*ordinal*/) {
  count_gpus();
  return nullptr;
}

}  // namespace fedring::tensor
