#include "uplink/queries.hpp"

#include <cassert>
#include <utility>

namespace fedring::uplink {

roles::QuerySerial Queries::open(std::size_t shards, Done done) {
  assert(shards > 0);
  pending_[last_ = last_.next()] = {std::vector<std::optional<Reply>>(shards), std::move(done)};
  return last_;
}

void Queries::hear(std::size_t shard, const roles::Answer& answer,
                   const channels::SliceLink::Attachment& rows) {
  const auto found = pending_.find(answer.serial);
  if (found == pending_.end() || found->second.replies[shard])
    throw ProtocolError("it answers what was not asked");
  Pending& pending = found->second;
  pending.replies[shard] = {answer.partitions, rows};
  pending.current = pending.current && answer.current;

  std::vector<Reply> replies;
  for (const std::optional<Reply>& reply : pending.replies) {
    if (!reply) return;
    if (pending.current) replies.push_back(*reply);
  }
  loop_.post([done = std::move(pending.done), replies = std::move(replies)] { done(replies); });
  pending_.erase(found);
}

void Queries::fail_all() {
  for (auto& [serial, pending] : std::exchange(pending_, {}))
    loop_.post([done = std::move(pending.done)] { done({}); });
}

}  // namespace fedring::uplink
