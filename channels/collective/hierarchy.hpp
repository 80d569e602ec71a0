// The collective for several members on each of several hosts. The first member on each host is its *leader*.
// A host's members reduce in shared memory, the leaders reduce on a TCP ring, and each leader broadcasts the
// result on its host. A host's link then carries what one member's would.
//
// These three *phases* (inwards, across, outwards) run as a pipeline over chunks of the buffer.
#pragma once

#include "channels/collective/shared_memory.hpp"

namespace fedring::channels {

class Hierarchy final : public Sequenced {
 public:
  /// `leader_of` has each rank's leader. `leaders` is the leaders' ring, in order of rank. It is null at a
  /// member that is not a leader.
  Hierarchy(Loop& loop, std::unique_ptr<SharedMemory> host, std::unique_ptr<Collective> leaders,
            std::vector<std::size_t> leader_of, std::size_t rank);
  ~Hierarchy() override { cancel(); }

  Handle allreduce(const Reduction& reduction) override;
  Handle broadcast(const tensor::Buffer& buffer, std::size_t source) override;
  Handle all_to_all(const Shuffle& shuffle) override;
  Handle exchange(std::string record) override;

 private:
  /// Starts one phase for the chunk at `offset`. Null if this host has no part in the phase.
  using Phase = std::function<Handle(std::size_t offset)>;
  struct Pipeline {
    std::size_t bytes;
    Phase inwards;
    Phase across;
    Phase outwards;
  };

  Handle run(Pipeline pipeline);
  void run_cycle(const std::shared_ptr<const Pipeline>& pipeline, std::size_t number);
  [[nodiscard]] tensor::Buffer host_sum(std::size_t offset, std::size_t bytes) const;
  void stop() override;

  std::unique_ptr<SharedMemory> host_;
  std::unique_ptr<Collective> leaders_;
  std::vector<std::size_t> leader_of_;
  std::vector<std::size_t> leader_ranks_;
  tensor::Buffer sums_;  // Two chunks: the host fills one while the leaders' ring reads the other.
};

}  // namespace fedring::channels
