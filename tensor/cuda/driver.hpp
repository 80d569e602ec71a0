// The functions of the CUDA driver that fedring calls.
#pragma once

#include <cuda.h>

#include "tensor/shared_library.hpp"

namespace fedring::tensor::cuda {

struct Driver {
  /// Loads and initialises the driver on first use. Throws InputError if that fails.
  static const Driver& get();

  /// Throws RunError unless the call succeeded.
  void check(CUresult result, const char* action) const;

  SharedLibrary library{"libcuda.so.1"};
  FEDRING_IMPORT(init, cuInit);
  FEDRING_IMPORT(version, cuDriverGetVersion);
  FEDRING_IMPORT(error_string, cuGetErrorString);
  FEDRING_IMPORT(device_count, cuDeviceGetCount);
  FEDRING_IMPORT(device_get, cuDeviceGet);
  FEDRING_IMPORT(device_name, cuDeviceGetName);
  FEDRING_IMPORT(device_uuid, cuDeviceGetUuid_v2);  // CUDA 12's header has not yet made it the default.
  FEDRING_IMPORT(context_retain, cuDevicePrimaryCtxRetain);
  FEDRING_IMPORT(context_push, cuCtxPushCurrent);
  FEDRING_IMPORT(context_pop, cuCtxPopCurrent);
  FEDRING_IMPORT(allocate, cuMemAlloc);
  FEDRING_IMPORT(free, cuMemFree);
  FEDRING_IMPORT(allocate_pinned, cuMemHostAlloc);
  FEDRING_IMPORT(free_pinned, cuMemFreeHost);
  FEDRING_IMPORT(copy, cuMemcpyAsync);
  FEDRING_IMPORT(set, cuMemsetD8Async);
  FEDRING_IMPORT(stream_create, cuStreamCreate);
  FEDRING_IMPORT(stream_destroy, cuStreamDestroy);
  FEDRING_IMPORT(stream_wait, cuStreamWaitEvent);
  FEDRING_IMPORT(event_create, cuEventCreate);
  FEDRING_IMPORT(event_destroy, cuEventDestroy);
  FEDRING_IMPORT(event_record, cuEventRecord);
  FEDRING_IMPORT(event_query, cuEventQuery);
  FEDRING_IMPORT(event_wait, cuEventSynchronize);
  FEDRING_IMPORT(module_load, cuModuleLoadData);
  FEDRING_IMPORT(module_function, cuModuleGetFunction);
  FEDRING_IMPORT(launch, cuLaunchKernel);
};

/// Makes a context current for a scope. Afterwards the user's thread has the context that it had before.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) : pushed_(Driver::get().context_push(context) == CUDA_SUCCESS) {}
  ContextScope(ContextScope&&) = delete;
  ~ContextScope() {  // NOLINT(bugprone-exception-escape): the driver has loaded.
    CUcontext context = nullptr;
    if (pushed_) Driver::get().context_pop(&context);
  }

 private:
  bool pushed_;  // If the push failed, the calls in the scope report the cause.
};

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace fedring::tensor::cuda
