#include <sys/mman.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "tensor/cuda/passes.hpp"
#include "tests/gpu_double/double.hpp"

using namespace fedring::gpu_double;
namespace cuda = fedring::tensor::cuda;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// performance-no-int-to-ptr)

struct CUctx_st {
  int gpu;
};

struct CUstream_st {
  CUstream_st() {
    std::thread([this] { serve(); }).detach();
  }

  void serve() {
    for (std::unique_lock lock(mutex);; changed.notify_all()) {
      changed.wait(lock, [this] { return !tasks.empty() || destroyed; });
      if (tasks.empty()) return;
      const std::function<void()> task = tasks.front();
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(20));  // Whoever does not wait reads stale bytes.
      task();
      lock.lock();
      tasks.pop_front();
    }
  }

  void drain() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [this] { return tasks.empty(); });
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  bool destroyed = false;
};

struct CUevent_st {
  std::shared_ptr<std::atomic<bool>> passed;
};

namespace {

struct Allocation {
  std::vector<std::byte> bytes;
  bool pinned = false;
};

/// Never destroyed, since the streams' threads outlive main.
struct State {
  std::mutex mutex;
  std::map<const std::byte*, Allocation, std::greater<>> allocations;
  std::deque<CUstream_st> streams{1};  // The first is the default stream.
  std::deque<CUctx_st> contexts;
  std::size_t device_bytes = 0;
  std::size_t most_device_bytes = 0;
};

State& state() {
  static auto* const only = new State;
  return *only;
}

thread_local std::vector<CUcontext> context_stack;

std::int64_t setting(const char* variable, std::int64_t otherwise) {
  const char* number = std::getenv(variable);
  return number != nullptr ? std::stoll(number) : otherwise;
}

int gpus() { return static_cast<int>(setting("FEDRING_DOUBLE_GPUS", 8)); }

void take_time_to_allocate() {
  std::this_thread::sleep_for(std::chrono::milliseconds(setting("FEDRING_DOUBLE_ALLOCATION_MS", 0)));
}

/// Null for memory that the driver does not know.
std::pair<Allocation*, std::byte*> find(const void* address, std::size_t bytes) {
  const std::scoped_lock lock(state().mutex);
  const auto* first = static_cast<const std::byte*>(address);
  const auto found = state().allocations.lower_bound(first);
  if (found == state().allocations.end() || first >= found->first + found->second.bytes.size()) return {};
  require(first + bytes <= found->first + found->second.bytes.size(), "a range stays inside its allocation");
  return {&found->second, found->second.bytes.data() + (first - found->first)};
}

CUstream_st& queue_of(CUstream stream) {
  const std::scoped_lock lock(state().mutex);
  return stream != nullptr ? *stream : state().streams.front();
}

CUresult release(const void* address) {
  current_gpu();
  std::unique_lock lock(state().mutex);
  std::vector<CUstream> streams;
  for (CUstream_st& stream : state().streams) streams.push_back(&stream);
  lock.unlock();
  for (CUstream stream : streams) stream->drain();  // The real driver also waits for the whole GPU.
  lock.lock();
  const auto freed = state().allocations.extract(static_cast<const std::byte*>(address));
  require(!freed.empty(), "only what was allocated is freed");
  if (!freed.mapped().pinned) state().device_bytes -= freed.mapped().bytes.size();
  return CUDA_SUCCESS;
}

void record_peak() {
  const std::scoped_lock lock(state().mutex);
  std::ofstream(std::getenv("FEDRING_DOUBLE_PEAKS"), std::ios::app) << state().most_device_bytes << '\n';
}

void run(cuda::Launch launch, unsigned rows) {
  auto* total = reinterpret_cast<cuda::Report*>(real(launch.report, sizeof(cuda::Report)));
  for (unsigned row = rows; row-- > 0;) {  // Rows run in no order.
    cuda::Pass& pass = launch.passes.at(row);
    pass.flat = real(pass.flat, pass.count);
    if (pass.strided != nullptr) pass.strided = real(pass.strided, 1);
    cuda::Report own{};
    for (std::uint64_t i = 0; i < pass.count; ++i) apply(pass, i, own);
    *total = {std::max(total->non_finite, own.non_finite), total->fingerprint + own.fingerprint};
  }
}

}  // namespace

void fedring::gpu_double::require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "misuse of CUDA or NCCL, where %s\n", rule);
  std::abort();
}

int fedring::gpu_double::current_gpu() {
  require(!context_stack.empty(), "a call needs a current context");
  return context_stack.back()->gpu;
}

std::byte* fedring::gpu_double::real(const void* address, std::size_t bytes) {
  const auto [allocation, first] = find(address, bytes);
  require(allocation != nullptr && !allocation->pinned, "a kernel works on device memory");
  return first;
}

void fedring::gpu_double::enqueue(CUstream stream, std::function<void()> task) {
  current_gpu();
  CUstream_st& queue = queue_of(stream);
  const std::scoped_lock lock(queue.mutex);
  require(!queue.destroyed, "a stream is not used after it is destroyed");
  queue.tasks.push_back(std::move(task));
  queue.changed.notify_all();
}

CUresult cuInit(unsigned /*flags*/) {
  if (std::getenv("FEDRING_DOUBLE_PEAKS") != nullptr) std::atexit(record_peak);
  return gpus() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY   ? "out of memory"
          : error == CUDA_ERROR_INVALID_IMAGE ? "device kernel image is invalid"
                                              : "no CUDA-capable device is detected";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = gpus();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  require(ordinal >= 0 && ordinal < gpus(), "an ordinal is that of a GPU");
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = 12'000;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "a test double, which is no GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  *uuid = {{static_cast<char>(device)}};
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  const std::scoped_lock lock(state().mutex);
  *context = &state().contexts.emplace_back(CUctx_st{device});
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  current_gpu();
  *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

// The address is of pages that nothing may touch. No address is ever used again.
CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  current_gpu();
  require(bytes > 0, "an allocation is not empty");
  take_time_to_allocate();
  const std::scoped_lock lock(state().mutex);
  if (std::cmp_greater(state().device_bytes + bytes, setting("FEDRING_DOUBLE_MEMORY", INT64_MAX)))
    return CUDA_ERROR_OUT_OF_MEMORY;
  state().device_bytes += bytes;
  state().most_device_bytes = std::max(state().most_device_bytes, state().device_bytes);
  void* forbidden = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  state().allocations[static_cast<std::byte*>(forbidden)] = {std::vector(bytes, std::byte{0xFF})};
  *address = reinterpret_cast<CUdeviceptr>(forbidden);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  current_gpu();
  take_time_to_allocate();
  Allocation allocation{std::vector(bytes, std::byte{0xFF}), true};
  *address = allocation.bytes.data();
  const std::scoped_lock lock(state().mutex);
  state().allocations[static_cast<std::byte*>(*address)] = std::move(allocation);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return release(reinterpret_cast<void*>(address)); }

CUresult cuMemFreeHost(void* address) { return release(address); }

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  const auto [target, out] = find(reinterpret_cast<void*>(to), bytes);
  const auto [source, in] = find(reinterpret_cast<void*>(from), bytes);
  enqueue(stream, [bytes, first = target != nullptr ? out : reinterpret_cast<std::byte*>(to),
                   second = source != nullptr ? in : reinterpret_cast<std::byte*>(from)] {
    std::memcpy(first, second, bytes);
  });
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream stream) {
  enqueue(stream, [=] { std::memset(real(reinterpret_cast<void*>(to), bytes), value, bytes); });
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  current_gpu();
  require(flags == CU_STREAM_NON_BLOCKING, "a library's stream does not hold up the default one");
  const std::scoped_lock lock(state().mutex);
  *stream = &state().streams.emplace_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  const std::scoped_lock lock(stream->mutex);
  stream->destroyed = true;
  stream->changed.notify_all();
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  current_gpu();
  *event = new CUevent_st;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  event->passed = std::make_shared<std::atomic<bool>>(false);
  enqueue(stream, [passed = event->passed] {
    *passed = true;
    passed->notify_all();
  });
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) { return *event->passed ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }

CUresult cuEventSynchronize(CUevent event) {
  event->passed->wait(false);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  enqueue(stream, [passed = event->passed] { passed->wait(false); });
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  current_gpu();
  require(std::memcmp(image, "\x50\xED\x55\xBA", 4) == 0, "a module is a fat binary");
  if (std::getenv("FEDRING_DOUBLE_BAD_IMAGE") != nullptr) return CUDA_ERROR_INVALID_IMAGE;
  *module = static_cast<CUmodule>(const_cast<void*>(image));
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  require(std::strcmp(name, cuda::kernel_name) == 0, "the module has one kernel");
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction /*kernel*/, unsigned columns, unsigned rows, unsigned /*layers*/,
                        unsigned threads, unsigned /*y*/, unsigned /*z*/, unsigned /*shared*/,
                        CUstream stream, void** arguments, void** /*extra*/) {
  require(columns > 0 && rows > 0 && threads > 0 && threads <= 1024, "a launch has a valid shape");
  enqueue(stream, [launch = *static_cast<cuda::Launch*>(arguments[0]), rows] { run(launch, rows); });
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// performance-no-int-to-ptr)
