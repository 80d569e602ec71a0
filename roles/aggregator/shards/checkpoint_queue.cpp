#include "roles/aggregator/shards/checkpoint_queue.hpp"

#include <cassert>

namespace fedring::roles::aggregator {

void CheckpointQueue::record(std::vector<events::Event> new_events, Time now) {
  for (events::Event& event : new_events) {
    if (queue_.empty()) {
      actions_.emplace_back(Record{std::move(event)});
    } else {
      queue_.back().later.push_back({std::move(event), now});
    }
  }
}

void CheckpointQueue::save(Save save, bool holds_up) {
  if (queue_.empty()) shards_.write(save.progress.finished, kept_.oldest());
  queue_.push_back({std::move(save), holds_up});
}

KeptCheckpoints CheckpointQueue::kept() const {
  KeptCheckpoints all = kept_;
  for (const Entry& entry : queue_) all.rounds.push_back(entry.save.progress.finished);
  return all;
}

KeptCheckpoints CheckpointQueue::kept_after(const Entry& entry) const {
  KeptCheckpoints kept = kept_;
  kept.rounds.push_back(entry.save.progress.finished);
  while (kept.rounds.size() > most_kept_) kept.rounds.erase(kept.rounds.begin());
  return kept;
}

void CheckpointQueue::note_written() {
  const auto state_hash = shards_.take_written();
  if (!state_hash || queue_.empty()) return;
  queue_.front().save.progress.digests.state = *state_hash;
  queue_.front().save.progress.kept = kept_after(queue_.front());
  actions_.emplace_back(std::move(queue_.front().save));
}

void CheckpointQueue::note_saved() {
  assert(!queue_.empty());
  for (Record& record : queue_.front().later) actions_.emplace_back(std::move(record));
  kept_ = kept_after(queue_.front());
  queue_.pop_front();
  if (!queue_.empty()) shards_.write(queue_.front().save.progress.finished, kept_.oldest());
}

}  // namespace fedring::roles::aggregator
