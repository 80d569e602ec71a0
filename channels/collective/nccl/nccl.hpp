// NCCL as a back end. It lives on the loop, and makes all its NCCL calls on one thread of its own.
#pragma once

#include <cstdlib>

#include "channels/collective/collective.hpp"

namespace fedring::channels {

/// A process's use of NCCL, over all views. It must outlive its collectives.
class Nccl {
 public:
  /// Why this process had better do without NCCL.
  struct Loss {
    enum class Kind : std::uint8_t {
      never_connects,
      abort_hangs,  ///< An abort is left to itself. NCCL's work on the GPU is over, and new calls can be
                    ///< made.
      call_hangs,   ///< Another call has not returned, so no more can be made.
      gpu_hangs,    ///< A call hangs while NCCL still holds the GPU, so the process had better end.
    };

    Kind kind = Kind::never_connects;
    std::string cause;
  };
  using Lost = std::function<void(const Loss& loss)>;

  struct Options {
    std::shared_ptr<tensor::Device> gpu;
    Duration patience{};
    Lost lost;
    std::string interface;  ///< For NCCL's sockets, unless the user has chosen one. It may be empty.
  };
  struct Membership {
    std::size_t rank = 0;
    std::size_t size = 1;
    /// At rank 0, is given the communicator's id, which must then be introduced to every member.
    std::function<void(const std::string& id)> id_made;
  };

  /// Throws InputError, with the cause, if NCCL cannot be loaded.
  static std::unique_ptr<Nccl> open(Loop& loop, Options options);
  virtual ~Nccl() = default;

  /// Reductions and broadcasts in host memory go over `control`, a ring of the same members.
  virtual std::unique_ptr<Collective> form(std::unique_ptr<Collective> control, Membership membership) = 0;
};

/// Equal for processes that NCCL takes to share a GPU. It does not if their NCCL_HOSTID differs.
inline std::string gpu_identity(const tensor::Device& gpu) {
  const char* host = std::getenv("NCCL_HOSTID");
  return gpu.identity() + (host != nullptr ? host : "");
}

}  // namespace fedring::channels
