// One start of a script's own process group, as trainer/group/ has it. Its ranks meet before they take up a
// base version, and all hear when one of them ends.
#pragma once

#include "orchestrator/simulation/world/environment.hpp"
#include "roles/trainer/round_handoff.hpp"

namespace fedring::simulation {

/// How many ranks the realm's process group has. Empty if its trainers are no group.
std::optional<std::uint64_t> group_size_in(const job::Job& job, const std::string& realm);

class SimulatedGroup {
 public:
  /// The seed decides whether the ranks are sharded. With a table, they leave their gradients to the ring.
  SimulatedGroup(Environment& env, std::uint64_t size);

  [[nodiscard]] const roles::GroupIdentity& identity() const { return identity_; }

  /// Call it for each rank in turn.
  void add_rank(ProcessRef process, roles::trainer::Feed feed);
  /// Calls `next` once the same base version waits in every rank's `rounds`, which must outlive the run.
  void meet(std::uint64_t rank, const roles::trainer::RoundHandoff& rounds, Callback next);
  void lose(const roles::TrainerId& rank);

 private:
  struct Rank {
    ProcessRef process;
    roles::trainer::Feed feed;
    const roles::trainer::RoundHandoff* rounds = nullptr;
    Callback next;  ///< Set while the rank waits for the others.
  };

  void go_on_if_agreed();

  Environment& env_;
  roles::GroupIdentity identity_;
  std::vector<Rank> ranks_;
};

}  // namespace fedring::simulation
