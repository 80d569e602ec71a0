// A committer's way to its aggregator's shards: connections of their own, or tunnels through the broker.
#pragma once

#include "channels/mqtt/tunnel.hpp"

namespace fedring::uplink {

class Route {
 public:
  /// Its connection to the broker is made at once, so that a new committer loses no time.
  Route(channels::Loop& loop, const job::Job& job, job::TrainerId id, channels::Network network,
        channels::Duration patience);

  /// The stream must be closed before this is destroyed.
  std::shared_ptr<channels::Stream> dial(std::size_t shard, const std::string& address);
  /// Before the shards are dialled anew. If the last attempt had braids and did not get through, this one has
  /// none: something on the way may allow only so many connections.
  void begin_attempt();
  /// All shards have answered.
  void confirm_attempt() { parallel_in_doubt_ = false; }

 private:
  channels::Loop& loop_;
  const job::Job& job_;
  job::TrainerId id_;
  channels::Network network_;
  channels::Duration patience_;
  std::string above_;  // The aggregator's realm.
  std::optional<channels::Tunnels> tunnels_;
  bool uses_parallel_ = true;
  bool parallel_in_doubt_ = false;
};

}  // namespace fedring::uplink
