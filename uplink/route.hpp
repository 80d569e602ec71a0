// A committer's way to its aggregator's shards: connections of their own, or tunnels through the broker.
#pragma once

#include "channels/mqtt/tunnel.hpp"

namespace fedring::uplink {

class Route {
 public:
  /// If the uplink goes through the broker, the connection to the broker is made at once, so that a new
  /// committer loses no time.
  Route(channels::Loop& loop, const job::Job& job, job::TrainerId id, channels::Network network,
        channels::Duration timeout);

  /// The stream must be closed before this object is destroyed.
  std::shared_ptr<channels::Stream> dial(std::size_t shard, const std::string& address);
  /// Is called before the shards are dialled anew. If the last attempt had parallel streams and did not get
  /// through, this attempt has none: something on the way may allow only so many connections.
  void begin_attempt();
  /// Is called once all shards have answered.
  void confirm_attempt() { parallel_in_doubt_ = false; }

 private:
  channels::Loop& loop_;
  const job::Job& job_;
  job::TrainerId id_;
  channels::Network network_;
  channels::Duration timeout_;
  std::string above_;  // The aggregator's realm.
  std::optional<channels::Tunnels> tunnels_;
  bool uses_parallel_ = true;
  bool parallel_in_doubt_ = false;
};

}  // namespace fedring::uplink
