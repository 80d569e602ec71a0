// A test double for the CUDA driver and NCCL, built as libraries of their names. The programs load it
// unchanged.
//
// The double does the worst that the documentation of those libraries allows. Work runs late, on other
// threads. Device memory cannot be touched from the host, and starts as garbage. NCCL's calls may return
// before they have queued anything, a death is reported to one neighbour at most, and a failed operation
// leaves garbage. Misuse aborts the process. An abort waits until every other rank has aborted or died. The
// kernels of all communicators in a process run one at a time, in the order of their launches.
//
//   FEDRING_DOUBLE_GPUS            how many GPUs there are; 8 by default
//   FEDRING_DOUBLE_ABORT_HANGS     if set, ncclCommAbort never returns, nor ends the kernel
//   FEDRING_DOUBLE_KERNEL_HANGS    if set, no kernel of NCCL's ends, and so no abort does
//   FEDRING_DOUBLE_INTERFACE       if set, connecting hangs unless NCCL_SOCKET_IFNAME is this
//   FEDRING_DOUBLE_BAD_IMAGE       if set, no kernel image loads
//   FEDRING_DOUBLE_NCCL_VERSION    as NCCL counts them, such as 21806; the header's by default
//   FEDRING_DOUBLE_ALLOCATION_MS   how long each allocation of device or pinned memory takes
//   FEDRING_DOUBLE_MEMORY          how many bytes of device memory a process may hold
//   FEDRING_DOUBLE_CANNOT_CONNECT  if set, no communicator can be made
//   FEDRING_DOUBLE_PEAKS           a file, to which a process adds the most device memory that it has held
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>

namespace fedring::gpu_double {

void require(bool condition, const char* rule);

/// The ordinal of the GPU of the calling thread's context. The thread must have a context.
int current_gpu();
/// Where device memory really is. All of the range must be in one allocation.
std::byte* real(const void* address, std::size_t bytes);
void enqueue(CUstream stream, std::function<void()> task);

}  // namespace fedring::gpu_double
