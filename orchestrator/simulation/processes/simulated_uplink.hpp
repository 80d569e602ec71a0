// A committer's connections to the shards. The real UplinkState makes every decision, and the real Downloads
// puts models together from their slices.
#pragma once

#include <deque>

#include "channels/runtime/cancellation_guard.hpp"
#include "orchestrator/simulation/processes/simulated_shard.hpp"
#include "roles/trainer/io.hpp"
#include "roles/trainer/uplink_state.hpp"
#include "uplink/downloads.hpp"

namespace fedring::simulation {

class SimulatedUplink {
 public:
  /// `observer` is null in a middle aggregator.
  SimulatedUplink(Environment& env, ProcessRef process, uplink::DownloadObserver* observer,
                  roles::trainer::Feed feed)
      : env_(env), process_(std::move(process)), observer_(observer), feed_(std::move(feed)) {}
  SimulatedUplink(SimulatedUplink&&) = delete;

  void dial(const roles::trainer::Dial& dial);
  void tell(const roles::trainer::Tell& tell);
  void hang_up();

 private:
  struct Connection {
    std::string address;
    std::unique_ptr<SimulatedLink> link;
    SimulatedShard* shard = nullptr;
    SimulatedShard::LinkId id;
  };

  class NothingFrozen final : public uplink::FrozenStore {
    void read(std::uint64_t /*offset*/, const tensor::Buffer& /*out*/, Callback /*done*/) override {
      refuse();
    }
    void overwrite(std::uint64_t /*offset*/, const tensor::Buffer& /*in*/, Callback /*done*/) override {
      refuse();
    }
    static void refuse() { throw Violation("frozen tensors travel, and the model has none"); }
  };

  void connect(std::size_t shard);
  void disconnect();
  void fail();
  static void say(const Connection& connection, const roles::Upstream& message);
  void upload(const Symbol& update, std::uint64_t fragment, std::uint64_t offset, std::uint64_t bytes);
  void stop_sending(std::optional<roles::CommitSerial> serial);
  void hear(std::size_t shard, const roles::Downstream& message);
  void land(std::size_t shard, const SimulatedShard::ModelSlice& slice);
  void offload(const Callback& work, const Callback& done);
  void deliver();

  Environment& env_;
  ProcessRef process_;
  uplink::DownloadObserver* observer_;
  roles::trainer::Feed feed_;
  roles::trainer::UplinkState state_;
  roles::Hello hello_;
  std::deque<Connection> connections_;
  channels::CancellationGuard uploading_;
  NothingFrozen frozen_;
  std::optional<uplink::Downloads> downloads_;
};

}  // namespace fedring::simulation
