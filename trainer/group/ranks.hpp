// What a rank of a process group has on its protocol's thread, besides what any trainer has.
#pragma once

#include "trainer/group/sharded_site.hpp"

namespace fedring::trainer {

class Ranks {
 public:
  /// `frozen` has the user's own frozen tensors. All arguments but `feed` must outlive this object.
  Ranks(channels::Loop& loop, const Setup& setup, const LocalModel& model, const Group& group,
        uplink::FrozenStore& frozen, const roles::trainer::Feed& feed)
      : shards_(loop, model, frozen),
        links_(loop, setup.port, group.identity(), group.rank(),
               group.identity().is_sharded ? &shards_ : nullptr,
               [feed](const std::string& cause) { feed(roles::trainer::GroupBroke{cause}); }) {
    if (group.identity().is_sharded) sharded_site_.emplace(loop, group, shards_, links_, frozen.digest());
  }

  RankLinks& links() { return links_; }
  /// Null unless the model is sharded.
  ShardedSite* sharded_site() { return sharded_site_ ? &*sharded_site_ : nullptr; }

 private:
  LocalShards shards_;
  RankLinks links_;
  std::optional<ShardedSite> sharded_site_;
};

}  // namespace fedring::trainer
