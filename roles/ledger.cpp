#include "roles/ledger.hpp"

namespace fedring::roles::aggregator {

void Ledger::record(std::vector<events::Event> news, Time now) {
  for (events::Event& event : news) {
    if (queue_.empty()) {
      actions_.emplace_back(Record{std::move(event)});
    } else {
      queue_.back().later.push_back({std::move(event), now});
    }
  }
}

void Ledger::save(Save save, bool holds_up) {
  if (queue_.empty()) shards_.write(save.progress.finished);
  queue_.push_back({std::move(save), holds_up});
}

CheckpointRounds Ledger::checkpoints(Round resumed) const {
  CheckpointRounds rounds{std::max(saved_, resumed)};
  for (const Entry& entry : queue_) rounds.push_back(entry.save.progress.finished);
  return rounds;
}

void Ledger::note_written() {
  const auto state_hash = shards_.take_written();
  if (!state_hash || queue_.empty()) return;
  queue_.front().save.progress.seals.state = *state_hash;
  actions_.emplace_back(std::move(queue_.front().save));
}

void Ledger::note_saved() {
  for (Record& record : queue_.front().later) actions_.emplace_back(std::move(record));
  saved_ = queue_.front().save.progress.finished;
  queue_.pop_front();
  if (!queue_.empty()) shards_.write(queue_.front().save.progress.finished);
}

}  // namespace fedring::roles::aggregator
