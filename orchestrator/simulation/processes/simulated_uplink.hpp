// A committer's connections to the shards, which end together.
#pragma once

#include <deque>

#include "orchestrator/simulation/processes/simulated_shard.hpp"
#include "orchestrator/simulation/processes/simulated_user.hpp"

namespace fedring::simulation {

class SimulatedUplink {
 public:
  /// `user` may be null.
  SimulatedUplink(Environment& env, ProcessRef process, SimulatedUser* user, SimulatedUser::Feed feed)
      : env_(env), process_(std::move(process)), user_(user), feed_(std::move(feed)) {}
  SimulatedUplink(SimulatedUplink&&) = delete;

  void dial(const roles::trainer::Dial& dial);
  void tell(const roles::trainer::Tell& tell);
  void hang_up();

 private:
  struct Lane {
    std::string address;
    std::optional<Socket> socket;
    SimulatedShard* shard = nullptr;
    SimulatedShard::LinkId link;
    bool greeted = false;
    std::optional<roles::ModelPart> part;
  };

  void connect(std::size_t index);
  void fail();
  static void say(const Lane& lane, const roles::Upstream& message);
  void upload(roles::CommitSerial serial, const Symbol& tensors);
  void hear(std::size_t index, const roles::Downstream& message);
  void land(std::size_t index, const SimulatedShard::Slices& slices);
  [[nodiscard]] std::optional<Symbol> downloaded() const;
  void pass_on();

  Environment& env_;
  ProcessRef process_;
  SimulatedUser* user_;
  SimulatedUser::Feed feed_;

  roles::Hello hello_;
  std::deque<Lane> lanes_;
  std::shared_ptr<roles::CommitSerial> uploading_;
  std::deque<roles::Downstream> held_back_;
  Time opened_at_{};

  roles::ModelPart newest_;
  std::map<std::size_t, std::uint64_t> parts_;  // Of that edition.
};

}  // namespace fedring::simulation
