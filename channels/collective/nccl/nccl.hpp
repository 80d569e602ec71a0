// NCCL as a back end. Its objects live on the loop, and one worker thread makes all the NCCL calls.
#pragma once

#include <cstdlib>

#include "channels/collective/collective.hpp"

namespace fedring::channels {

/// A process's use of NCCL, over all views. An `Nccl` must outlive the collectives that it has formed.
class Nccl {
 public:
  /// Why this process should stop using NCCL.
  struct Loss {
    enum class Kind : std::uint8_t {
      /// The communicator could not be connected in time.
      never_connects,
      /// An abort has not returned, and is abandoned. NCCL's work on the GPU is over, so new calls can be
      /// made.
      abort_hangs,
      /// A call other than an abort has not returned, so no more calls can be made.
      call_hangs,
      /// A call hangs while NCCL still holds the GPU, so the process should end.
      gpu_hangs,
    };

    Kind kind = Kind::never_connects;
    std::string cause;
  };
  using Lost = std::function<void(const Loss& loss)>;

  struct Options {
    std::shared_ptr<tensor::Device> gpu;
    Duration patience{};
    Lost lost;
    std::string interface;  ///< For NCCL's sockets, unless the user has chosen an interface. May be empty.
  };
  struct Membership {
    std::size_t rank = 0;
    std::size_t size = 1;
    /// Called at rank 0 with the communicator's id, which must then reach every member's `set_nccl_id`.
    std::function<void(const std::string& id)> id_made;
  };

  /// Throws InputError, with the cause, if NCCL cannot be loaded.
  static std::unique_ptr<Nccl> open(Loop& loop, Options options);
  virtual ~Nccl() = default;

  /// The collective reduces and broadcasts buffers on the GPU. Its records go over `control`, a ring of the
  /// same members.
  virtual std::unique_ptr<Collective> form(std::unique_ptr<Collective> control, Membership membership) = 0;
};

/// Equal for processes that NCCL takes to share a GPU. To NCCL, another NCCL_HOSTID means another GPU.
inline std::string gpu_identity(const tensor::Device& gpu) {
  const char* host = std::getenv("NCCL_HOSTID");
  return gpu.identity() + (host != nullptr ? host : "");
}

}  // namespace fedring::channels
