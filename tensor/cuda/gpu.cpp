#include "tensor/cuda/gpu.hpp"

#include <fmt/core.h>

#include "diagnostics/wording.hpp"
#include "tensor/cuda/passes.hpp"

extern "C" const char fedring_kernel_image;

namespace fedring::tensor {
namespace cuda {
namespace {

const char* cause_of(const Driver& driver, CUresult result) {
  const char* text = nullptr;
  return driver.error_string(result, &text) == CUDA_SUCCESS ? text : "an unknown error";
}

Driver start_driver() {
  const Driver driver;
  if (const CUresult result = driver.init(0); result != CUDA_SUCCESS)
    throw InputError(cause_of(driver, result));
  return driver;
}

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

// A driver that loads lazily refuses an image only when a function of the image is asked for.
CUfunction load_kernel(const Driver& driver, const char* gpu_name) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  CUresult result = driver.module_load(&module, &fedring_kernel_image);
  if (result == CUDA_SUCCESS) result = driver.module_function(&kernel, module, kernel_name);
  if (result == CUDA_SUCCESS) return kernel;
  int drivers_version = 0;
  driver.version(&drivers_version);
  throw RunError(
      fmt::format("the GPU cannot load fedring's kernel: {}. The kernel was built with CUDA {}, and the "
                  "driver of this GPU ({}) is for CUDA {}",
                  cause_of(driver, result), cuda_version_text(CUDA_VERSION), gpu_name,
                  cuda_version_text(drivers_version)));
}

std::shared_ptr<std::byte> allocate_on(CUcontext context, std::size_t size) {
  const ContextScope scope(context);
  CUdeviceptr address = 0;
  Driver::get().check(Driver::get().allocate(&address, size), ("allocate " + byte_size(size)).c_str());
  return {reinterpret_cast<std::byte*>(address),  // NOLINT(performance-no-int-to-ptr)
          [context](const std::byte* memory) {
            const ContextScope freeing(context);
            Driver::get().free(address_of(memory));
          }};
}

std::shared_ptr<std::byte> allocate_pinned_for(CUcontext context, std::size_t size) {
  const ContextScope scope(context);
  void* address = nullptr;
  Driver::get().check(Driver::get().allocate_pinned(&address, size, 0),
                      fmt::format("pin {} of host memory", byte_size(size)).c_str());
  return {static_cast<std::byte*>(address), [context](std::byte* memory) {
            const ContextScope freeing(context);
            Driver::get().free_pinned(memory);
          }};
}

}  // namespace

const Driver& Driver::get() {
  try {
    static const Driver driver = start_driver();
    return driver;
  } catch (const InputError& error) {
    throw InputError(fmt::format("there is no GPU to be had: {}", error.what()));
  }
}

void Driver::check(CUresult result, const char* action) const {
  if (result != CUDA_SUCCESS)
    throw RunError(fmt::format("the GPU cannot {}: {}", action, cause_of(*this, result)));
}

Gpu::Gpu(int ordinal) {
  const Driver& driver = Driver::get();
  CUdevice device = 0;
  CUuuid uuid{};
  driver.check(driver.device_get(&device, ordinal), "be found");
  driver.check(driver.device_name(name_.data(), static_cast<int>(name_.size()), device), "name itself");
  driver.check(driver.device_uuid(&uuid, device), "name itself");
  driver.check(driver.context_retain(&context_, device), "be opened");
  for (const char byte : uuid.bytes) identity_ += fmt::format("{:02x}", static_cast<unsigned char>(byte));

  const ContextScope scope(context_);
  kernel_ = load_kernel(driver, name_.data());
  memory_ =
      Pool([context = context_](std::size_t size) { return allocate_on(context, size); }, Place::device);
  staging_ = Pool([context = context_](std::size_t size) { return allocate_pinned_for(context, size); },
                  Place::host);
}

void Gpu::adopt_thread() { Driver::get().check(Driver::get().context_push(context_), "serve a thread"); }

}  // namespace cuda

int count_gpus() {
  int count = 0;
  if (cuda::Driver::get().device_count(&count) != CUDA_SUCCESS || count == 0)
    throw InputError("there is no GPU to be had: the driver shows none");
  return count;
}

std::shared_ptr<Device> open_gpu(int ordinal) {
  if (const int count = count_gpus(); ordinal < 0 || ordinal >= count)
    throw InputError(fmt::format("there is no GPU {}: this process sees {}", ordinal, counted(count, "GPU")));
  return std::make_shared<cuda::Gpu>(ordinal);
}

}  // namespace fedring::tensor
