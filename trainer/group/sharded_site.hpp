// Gives the committer of a sharded site the whole model, a slice at a time. The committer is rank 0. It
// gathers a slice from the ranks that own its pieces, and scatters a slice to all ranks that hold them. So
// the uplink is that of any other site, and no rank holds more than its own shards and a few slices.
//
// Every rank has this object, on its protocol's thread. Only rank 0 uses the stores.
#pragma once

#include "trainer/group/group.hpp"
#include "trainer/group/local_shards.hpp"
#include "uplink/model_memory.hpp"

namespace fedring::trainer {

class ShardedSite {
 public:
  /// What is passed by reference must outlive this object. `frozen` is the digest of the whole frozen layout.
  ShardedSite(channels::Loop& loop, const Group& group, LocalShards& own, RankLinks& links,
              std::uint64_t frozen);
  ShardedSite(ShardedSite&&) = delete;
  ~ShardedSite();

  /// The memory for the uplink. Its encoded deltas and residuals are of the whole model, so they are files in
  /// `folder`.
  uplink::ModelMemory memory(const update::ModelLayout& whole, const std::filesystem::path& folder);

  /// The name by which the ranks know a model that rank 0 has downloaded.
  static CopyId copy_of(const update::Model& model);
  /// This rank's shard of that model. Throws ProtocolError if it has been dropped.
  [[nodiscard]] tensor::Buffer shard_of(CopyId copy) const { return own_.find(copy); }
  /// Makes `values` this rank's shard of the site's update. All ranks give the same `serial`, which is new.
  roles::UpdateId share_update(std::uint64_t serial, const tensor::Buffer& values);

 private:
  class Copy;
  class Frozen;

  std::shared_ptr<Copy> track(CopyId id);
  void drop_unused();
  void gather(const update::Sharding& sharding, CopyId copy, std::uint64_t offset, const tensor::Buffer& out,
              channels::Callback done);
  void scatter(const update::Sharding& sharding, CopyId copy, std::uint64_t offset, const tensor::Buffer& in,
               channels::Callback done);

  const Group& group_;
  LocalShards& own_;
  RankLinks& links_;
  std::unique_ptr<Frozen> frozen_;
  tensor::Pool chunks_;
  std::uint64_t models_ = 0;
  // The last handle on a copy may go on any thread, so the timer looks for copies that have none left.
  std::map<CopyId, std::weak_ptr<Copy>> copies_;
  channels::Timer timer_;
};

}  // namespace fedring::trainer
