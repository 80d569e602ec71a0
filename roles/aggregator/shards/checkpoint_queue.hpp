// Keeps checkpoints and the rounds' events in one order.
//
// One checkpoint is written at a time. The shards write their parts, and the driver then finalizes the
// checkpoint on a `Save` action. A round that has a checkpoint is announced only once the checkpoint is safe.
// The events of later rounds wait behind it.
#pragma once

#include <deque>

#include "roles/aggregator/shards/shard_coordinator.hpp"

namespace fedring::roles::aggregator {

class CheckpointQueue {
 public:
  /// The queue keeps the `most_kept` newest checkpoints. `kept` are on the disk already. `shards` and
  /// `actions` must outlive this object.
  CheckpointQueue(ShardCoordinator& shards, KeptCheckpoints kept, std::size_t most_kept, Actions& actions)
      : shards_(shards), kept_(std::move(kept)), most_kept_(most_kept), actions_(actions) {}

  /// Records the events, once all checkpoints that are queued now are safe.
  void record(std::vector<events::Event> new_events, Time now);
  /// Queues a checkpoint of the model of the round that was just opened. With `holds_up`, that round waits
  /// until the checkpoint is safe.
  void save(Save save, bool holds_up);

  /// Call this for each shard's `Written` report.
  void note_written();
  /// The driver has finalized the first checkpoint in the queue.
  void note_saved();

  /// Whether the open round waits for a checkpoint. A round also waits while its checkpoint cannot begin,
  /// since the shards keep only the open round's model.
  [[nodiscard]] bool holds_up() const {
    return queue_.size() > 1 || (!queue_.empty() && queue_.front().holds_up);
  }

  /// The checkpoints on the disk, followed by the queued ones.
  [[nodiscard]] KeptCheckpoints kept() const;

 private:
  struct Entry {
    Save save;
    bool holds_up = false;
    std::vector<Record> later;
  };

  [[nodiscard]] KeptCheckpoints kept_after(const Entry& entry) const;

  ShardCoordinator& shards_;
  KeptCheckpoints kept_;
  std::size_t most_kept_;
  Actions& actions_;
  std::deque<Entry> queue_;  // The first entry is being written.
};

}  // namespace fedring::roles::aggregator
