#include "trainer/sync/pull.hpp"

#include <utility>

namespace fedring::trainer {

Pull::Pull(LocalModel& local_model, ModelPort& port, Session& session)
    : live_(local_model.formats.model.live), port_(port), engine_(*local_model.engine), session_(session) {
  const auto& entries = live_.entries();
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    if (entries[entry].bytes > 0) entry_of_[local_model.tensors.index_of(entries[entry].spec.name)] = entry;
  }
  asked_.resize(entries.size());
  fetched_.resize(entries.size());
  for (const auto& [index, entry] : entry_of_) note_order(index);
}

void Pull::note_order(std::size_t index) {
  const auto found = entry_of_.find(index);
  if (found != entry_of_.end() && asked_[found->second] == 0) asked_[found->second] = ++asked_count_;
}

void Pull::share_order() {
  if (asked_count_ == 0) return;
  // Tensors that no pass asked for go last.
  for (const auto& [index, entry] : entry_of_) note_order(index);
  if (asked_ != priorities_) session_.set_priorities(priorities_ = asked_);
  std::ranges::fill(asked_, 0);
  asked_count_ = 0;
}

bool Pull::fetch(roles::Round round, std::size_t index, const Mailbox::Pause& pause) {
  const auto found = entry_of_.find(index);
  if (found == entry_of_.end() || !fetched_[found->second].empty()) return true;
  const std::optional<Arriving> arriving = session_.mailbox().await_tensor(round, found->second, pause);
  if (!arriving) return false;
  write(found->second, arriving->data);
  fetched_[found->second] = arriving->data;
  return true;
}

// Another candidate version may have the same bits, as when a restarted aggregator has made the step again.
bool Pull::finish(const update::Model& model) {
  bool matches = true;
  for (const auto& [index, entry] : entry_of_) {
    const auto& [spec, offset, bytes] = live_.entries()[entry];
    const tensor::Buffer used = std::exchange(fetched_[entry], {});
    const bool is_right =
        !used.empty() && (used.bytes().data() == model.live.bytes().data() ||
                          used.slice(offset, bytes).text() == model.live.slice(offset, bytes).text());
    if (!is_right) write(entry, model.live);
    matches = matches && (is_right || used.empty());
  }
  engine_.settle();
  return matches;
}

void Pull::write(std::size_t entry, const tensor::Buffer& model) {
  const auto& [spec, offset, bytes] = live_.entries()[entry];
  port_.queue_write(update::Fragment::of_tensor(live_, entry), model.slice(offset, bytes));
}

}  // namespace fedring::trainer
