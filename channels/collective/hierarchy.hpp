// The collective for several members on each of several hosts. A host's members reduce in shared memory, the
// first of each host, its *leader*, takes part in a TCP ring, and the result is copied back. A host's link
// then carries what one member's would.
#pragma once

#include "channels/collective/shared_memory.hpp"

namespace fedring::channels {

class Hierarchy final : public Sequenced {
 public:
  /// `leader_of` has each rank's leader. `leaders` is their ring, in order of rank, and null at other
  /// members.
  Hierarchy(Loop& loop, std::unique_ptr<SharedMemory> host, std::unique_ptr<Collective> leaders,
            std::vector<std::size_t> leader_of, std::size_t rank);
  ~Hierarchy() override { cancel(); }

  Handle allreduce(const Reduction& reduction) override;
  Handle broadcast(const tensor::Buffer& buffer, std::size_t source) override;
  Handle all_to_all(const Shuffle& shuffle) override;
  Handle exchange(std::string record) override;

 private:
  /// Starts one chunk's passage through one stage. Null where this host has no part in it.
  using Stage = std::function<Handle(std::size_t offset)>;
  struct Pipeline {
    std::size_t bytes;
    Stage inwards;
    Stage across;
    Stage outwards;
  };

  Handle run(Pipeline pipeline);
  void beat(const std::shared_ptr<const Pipeline>& pipeline, std::size_t number);
  [[nodiscard]] tensor::Buffer host_sum(std::size_t offset, std::size_t bytes) const;
  void stop() override;

  std::unique_ptr<SharedMemory> host_;
  std::unique_ptr<Collective> leaders_;
  std::vector<std::size_t> leader_of_;
  std::vector<std::size_t> leader_ranks_;
  tensor::Buffer sums_;  // Two chunks: the host fills one while the leaders read the other.
};

}  // namespace fedring::channels
