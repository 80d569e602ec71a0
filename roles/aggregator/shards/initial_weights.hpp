// Gets the initial weights from a trainer, when there is neither a checkpoint nor a model.init.
//
// The *source* is the committer of the first ring by name, however slow that committer is. So the initial
// weights do not depend on timing.
#pragma once

#include "roles/aggregator/membership/committer_links.hpp"
#include "roles/aggregator/shards/shard_coordinator.hpp"

namespace fedring::roles::aggregator {

class InitialWeightsFetcher {
 public:
  /// All arguments must outlive this object.
  InitialWeightsFetcher(const job::Tier& tier, ChannelManager& members, const CommitterLinks& links,
                        const ShardCoordinator& shards, Actions& actions)
      : tier_(tier), members_(members), links_(links), shards_(shards), actions_(actions) {}

  /// Admits the pending trainers to `round`, so that there is a committer to ask.
  void begin(Round round, Time now);
  /// Asks the source, or asks again over a new connection. Returns the upload once all shards hold it.
  std::optional<UploadId> advance(Time now);
  /// This process did not run for the time `frozen`, which does not count as waiting.
  void discount(Duration frozen) { waiting_since_ += frozen; }

 private:
  const job::Tier& tier_;
  ChannelManager& members_;
  const CommitterLinks& links_;
  const ShardCoordinator& shards_;
  Actions& actions_;
  LinkId asked_;
  Time waiting_since_{};
};

}  // namespace fedring::roles::aggregator
