#include "uplink/route.hpp"

#include <utility>

#include "channels/stream/parallel_streams.hpp"
#include "diagnostics/log.hpp"
#include "job/tier.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::uplink {

Route::Route(channels::Loop& loop, Origin origin) : loop_(loop), origin_(std::move(origin)) {
  const auto& [job, id, network, patience] = origin_;
  const job::Tier tier = job::Tier::above(job, id);
  above_ = tier.realm();
  if (!tier.is_brokered(id)) return;
  tunnels_.emplace(
      loop, channels::Tunnels::Options{network, job.name + "-" + id.text(), roles::Topics(job.name).down(id),
                                       std::min(patience, job.failure_timeout)});
}

void Route::begin_attempt() {
  uses_parallel_ = !std::exchange(parallel_in_doubt_, false);
  if (!uses_parallel_)
    log::info("trying one connection to each shard, as the attempt with parallel streams has failed");
}

std::shared_ptr<channels::Stream> Route::dial(std::size_t shard, const std::string& address) {
  const auto& [job, id, network, patience] = origin_;
  if (tunnels_) {
    const std::string topic = roles::Topics(job.name).up(id, above_, shard);
    return network.call_aggregator(loop_, tunnels_->dial(topic), above_, patience);
  }
  const job::Address target = job::parse_address(address);
  // Steps leave a connection no rest, and each further backlog would hold up their urgent slices.
  if (job.steps || !uses_parallel_) return network.dial_aggregator(loop_, target, above_, patience);
  const auto substream = [this, target](channels::Reached reached) {
    return origin_.network.dial_aggregator(loop_, target, above_, origin_.patience, std::move(reached));
  };
  return channels::dial_parallel(loop_, substream,
                                 {channels::job_tag(job.name), 0, static_cast<std::uint16_t>(shard)},
                                 patience, [this] { parallel_in_doubt_ = true; });
}

}  // namespace fedring::uplink
