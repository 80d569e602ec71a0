// The NCCL functions that fedring calls. If the process has loaded an NCCL already, as PyTorch does, fedring
// uses that copy.
#pragma once

#include <nccl.h>

#include "tensor/shared_library.hpp"

namespace fedring::channels::nccl {

struct Library {
  /// Loads NCCL on first use. Throws InputError if NCCL is missing or too old.
  static const Library& get();

  tensor::SharedLibrary library{"libnccl.so.2"};
  FEDRING_IMPORT(version, ncclGetVersion);
  FEDRING_IMPORT(error_string, ncclGetErrorString);
  FEDRING_IMPORT(unique_id, ncclGetUniqueId);
  FEDRING_IMPORT(init, ncclCommInitRankConfig);
  FEDRING_IMPORT(state, ncclCommGetAsyncError);
  FEDRING_IMPORT(abort, ncclCommAbort);
  FEDRING_IMPORT(allreduce, ncclAllReduce);
  FEDRING_IMPORT(broadcast, ncclBroadcast);
  FEDRING_IMPORT(begin_group, ncclGroupStart);
  FEDRING_IMPORT(send, ncclSend);
  FEDRING_IMPORT(receive, ncclRecv);
  FEDRING_IMPORT(end_group, ncclGroupEnd);
};

}  // namespace fedring::channels::nccl
