// Keeps checkpoints and the rounds' events in one order: a round that has a checkpoint is announced once that
// is safe, and no later round before it. One checkpoint is written at a time.
#pragma once

#include <deque>

#include "roles/shards.hpp"

namespace fedring::roles::aggregator {

class Ledger {
 public:
  Ledger(Shards& shards, Actions& actions) : shards_(shards), actions_(actions) {}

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

  /// The last round that a checkpoint of this life has.
  [[nodiscard]] Round saved() const { return saved_; }
  /// `resumed` is the round of the checkpoint that this life began with.
  [[nodiscard]] CheckpointRounds checkpoints(Round resumed) const;

 private:
  struct Entry {
    Save save;
    bool holds_up = false;
    std::vector<Record> later;
  };

  Shards& shards_;
  Actions& actions_;
  Round saved_;
  std::deque<Entry> queue_;  // The first is being written.
};

}  // namespace fedring::roles::aggregator
