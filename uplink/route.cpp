#include "uplink/route.hpp"

#include <utility>

#include "channels/stream/parallel_streams.hpp"
#include "diagnostics/log.hpp"
#include "job/tier.hpp"
#include "roles/protocol/topics.hpp"

namespace fedring::uplink {

Route::Route(channels::Loop& loop, const job::Job& job, job::TrainerId id, channels::Network network,
             channels::Duration timeout)
    : loop_(loop), job_(job), id_(std::move(id)), network_(std::move(network)), timeout_(timeout) {
  const job::Tier tier = job::Tier::above(job_, id_);
  above_ = tier.realm();
  if (!tier.is_brokered(id_)) return;
  tunnels_.emplace(loop, channels::Tunnels::Options{network_, job_.name + "-" + id_.text(),
                                                    roles::Topics(job_.name).down(id_),
                                                    std::min(timeout_, job_.failure_timeout)});
}

void Route::begin_attempt() {
  uses_parallel_ = !std::exchange(parallel_in_doubt_, false);
  if (!uses_parallel_)
    log::info("trying one connection to each shard, as the attempt with parallel streams has failed");
}

std::shared_ptr<channels::Stream> Route::dial(std::size_t shard, const std::string& address) {
  if (tunnels_) {
    const std::string topic = roles::Topics(job_.name).up(id_, above_, shard);
    return network_.call_aggregator(loop_, tunnels_->dial(topic), above_, timeout_);
  }
  const job::Address target = job::parse_address(address);
  // Steps keep a connection busy all the time, and the backlog of each further connection would hold up their
  // urgent slices.
  if (job_.steps || !uses_parallel_) return network_.dial_aggregator(loop_, target, above_, timeout_);
  const auto substream = [this, target](channels::Reached reached) {
    return network_.dial_aggregator(loop_, target, above_, timeout_, std::move(reached));
  };
  return channels::dial_parallel(loop_, substream,
                                 {channels::job_tag(job_.name), 0, static_cast<std::uint16_t>(shard)},
                                 timeout_, [this] { parallel_in_doubt_ = true; });
}

}  // namespace fedring::uplink
