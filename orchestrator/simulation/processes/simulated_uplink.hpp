// A committer's connections to the shards. The real UplinkState makes every decision, and a shard's part of a
// model or of a commit travels in one piece.
#pragma once

#include <deque>

#include "channels/runtime/cancellation_guard.hpp"
#include "orchestrator/simulation/processes/simulated_shard.hpp"
#include "orchestrator/simulation/processes/simulated_user.hpp"
#include "roles/trainer/uplink_state.hpp"

namespace fedring::simulation {

class SimulatedUplink {
 public:
  /// `user` is null in a middle aggregator.
  SimulatedUplink(Environment& env, ProcessRef process, SimulatedUser* user, roles::trainer::Feed feed)
      : env_(env), process_(std::move(process)), user_(user), feed_(std::move(feed)) {}
  SimulatedUplink(SimulatedUplink&&) = delete;

  void dial(const roles::trainer::Dial& dial);
  void tell(const roles::trainer::Tell& tell);
  void hang_up();

 private:
  struct Connection {
    std::string address;
    std::optional<Socket> socket;
    SimulatedShard* shard = nullptr;
    SimulatedShard::LinkId link;
  };

  struct Download {
    roles::ModelPart of;
    std::map<std::size_t, std::uint64_t> parts;  // By shard.
  };

  void connect(std::size_t shard);
  void disconnect();
  void fail();
  static void say(const Connection& connection, const roles::Upstream& message);
  void upload(roles::CommitSerial serial, const Symbol& tensors);
  void hear(std::size_t shard, const roles::Downstream& message);
  void land(std::size_t shard, const SimulatedShard::Slices& slices);
  [[nodiscard]] std::optional<Symbol> downloaded() const;
  void deliver();

  Environment& env_;
  ProcessRef process_;
  SimulatedUser* user_;
  roles::trainer::Feed feed_;
  roles::trainer::UplinkState state_;
  roles::Hello hello_;
  std::deque<Connection> connections_;
  channels::CancellationGuard uploading_;
  Download download_;
};

}  // namespace fedring::simulation
