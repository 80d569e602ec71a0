// Makes a trainer's collective for each view, on the back end that the view names: TCP, shared memory, the
// hierarchy of both, or NCCL. A `Backends` must outlive the collectives that it has made.
#pragma once

#include "channels/collective/nccl/nccl.hpp"
#include "channels/collective/tcp_ring.hpp"
#include "channels/collective/windowed.hpp"
#include "job/job.hpp"

namespace fedring::channels {

/// What a view says about the ring to form. `addresses` and `hosts` are by rank.
struct Formation {
  std::uint64_t view = 0;
  std::size_t rank = 0;
  std::vector<job::Address> addresses;
  std::vector<std::string> hosts;
  job::Backend backend = job::Backend::tcp;
  bool has_gpu_buffers = false;                        ///< Whether this member's tensors are on a GPU.
  std::function<void(const std::string& id)> id_made;  ///< As in `Nccl::Membership`.
  bool may_fall_back = false;                          ///< False if the job names the back end.
};

class Backends {
 public:
  /// `gpu` may be null.
  Backends(Loop& loop, const Port::Options& options, std::shared_ptr<tensor::Device> gpu, Nccl::Lost lost);

  [[nodiscard]] job::Address address() const { return port_.address(); }
  RingPort& port() { return port_; }
  /// Why this member cannot use NCCL, worded to follow the member's id. Empty if it can.
  [[nodiscard]] const std::optional<std::string>& nccl_fault() const { return nccl_fault_; }

  /// Returns at once; operations wait for the connections. The last view's collective must be gone.
  std::unique_ptr<Collective> form(const Formation& formation);

 private:
  std::unique_ptr<Collective> form_on_host(const Formation& formation, std::unique_ptr<Collective> control);

  Loop& loop_;
  RingPort port_;
  std::shared_ptr<tensor::Device> gpu_;
  std::shared_ptr<WindowedCollective::Copier> copier_ = std::make_shared<WindowedCollective::Copier>(gpu_);
  std::unique_ptr<Nccl> nccl_;
  std::optional<std::string> nccl_fault_;
};

}  // namespace fedring::channels
