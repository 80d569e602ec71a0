// A committer's way to its aggregator's shards: connections of their own, or tunnels through the broker.
#pragma once

#include "channels/tunnel.hpp"

namespace fedring::uplink {

class Route {
 public:
  struct Origin {
    const job::Job& job;
    job::TrainerId id;
    channels::Network network;
    channels::Duration patience{};
  };

  /// Its connection to the broker is made at once, so that a new committer loses no time.
  Route(channels::Loop& loop, Origin origin);

  std::shared_ptr<channels::Stream> dial(std::size_t shard, const std::string& address);

 private:
  channels::Loop& loop_;
  Origin origin_;
  std::string above_;  // The aggregator's realm.
  std::optional<channels::Tunnels> tunnels_;
};

}  // namespace fedring::uplink
