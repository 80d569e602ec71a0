// Replaces this folder's other files in a build without the CUDA toolkit.
#include "channels/collective/nccl/nccl.hpp"
#include "diagnostics/error.hpp"

namespace fedring::channels {

std::unique_ptr<Nccl> Nccl::open(Loop& /*loop*/,
                                 Options /*options*/) {  // NOLINT(performance-unnecessary-value-param)
  throw InputError("this fedring was built without the CUDA toolkit");
}

}  // namespace fedring::channels
