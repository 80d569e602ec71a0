// Keeps checkpoints and the rounds' events in one order: a round that has a checkpoint is announced once that
// is safe, and no later round before it. One checkpoint is written at a time.
#pragma once

#include <deque>

#include "roles/aggregator/shard_coordinator.hpp"

namespace fedring::roles::aggregator {

class CheckpointQueue {
 public:
  /// It keeps the `most_kept` newest checkpoints, of which `kept` are there already.
  CheckpointQueue(ShardCoordinator& shards, KeptCheckpoints kept, std::size_t most_kept, Actions& actions)
      : shards_(shards), kept_(std::move(kept)), most_kept_(most_kept), actions_(actions) {}

  void record(std::vector<events::Event> news, Time now);
  /// Has the model of the round that was just opened saved. With `holds_up`, that round is to wait for it.
  void save(Save save, bool holds_up);

  /// For each of the shards' reports that they have written.
  void note_written();
  void note_saved();

  /// A round also waits while its checkpoint cannot begin, since the shards keep only the open round's model.
  [[nodiscard]] bool holds_up() const {
    return queue_.size() > 1 || (!queue_.empty() && queue_.front().holds_up);
  }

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
  std::deque<Entry> queue_;  // The first is being written.
};

}  // namespace fedring::roles::aggregator
