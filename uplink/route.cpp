#include "uplink/route.hpp"

#include "job/tier.hpp"
#include "roles/topics.hpp"

namespace fedring::uplink {

Route::Route(channels::Loop& loop, Origin origin) : loop_(loop), origin_(std::move(origin)) {
  const auto& [job, id, network, patience] = origin_;
  const job::Tier tier = job::Tier::above(job, id);
  above_ = tier.realm();
  if (!tier.is_brokered(id)) return;
  tunnels_.emplace(loop, channels::Tunnels::Options{network, job.name + "-" + id.text(),
                                                    roles::Topics(job.name).down(id), patience});
}

std::shared_ptr<channels::Stream> Route::dial(std::size_t shard, const std::string& address) {
  const auto& [job, id, network, patience] = origin_;
  if (!tunnels_) return network.dial_aggregator(loop_, job::parse_address(address), above_, patience);
  return network.call_aggregator(loop_, tunnels_->dial(roles::Topics(job.name).up(id, above_, shard)), above_,
                                 patience);
}

}  // namespace fedring::uplink
