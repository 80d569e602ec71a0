#include "trainer/sync/pull.hpp"

#include <utility>

namespace fedring::trainer {

Pull::Pull(LocalModel& local_model, Session& session) : local_model_(local_model), session_(session) {
  const auto& entries = local_model.formats.weights.live.entries();
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    if (entries[entry].bytes > 0) entry_of_[local_model.tensors.index_of(entries[entry].spec.name)] = entry;
  }
  asked_.resize(entries.size());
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

void Pull::begin(roles::Round round) {
  round_ = round;
  fetched_.assign(asked_.size(), {});
}

bool Pull::fetch(std::size_t index, const Mailbox::Pause& pause) {
  const auto found = entry_of_.find(index);
  if (found == entry_of_.end() || !fetched_[found->second].empty()) return true;
  const std::optional<Arriving> arriving = session_.mailbox().await_tensor(round_, found->second, pause);
  if (!arriving) return false;
  unpack(found->second, arriving->data);
  local_model_.engine->mark();  // Launches the pass, ahead of the user's own work.
  fetched_[found->second] = arriving->data;
  return true;
}

// Another candidate version may have the same bits, as when a restarted aggregator has made the step again.
bool Pull::finish(const roles::trainer::Train& work) {
  const tensor::Buffer confirmed = session_.mailbox().model_of(work.base_version);
  bool matches = true;
  for (const auto& [index, entry] : entry_of_) {
    const tensor::Buffer used = std::exchange(fetched_[entry], {});
    if (used.empty()) unpack(entry, std::any_cast<const tensor::Weights&>(work.model).live);
    if (used.empty() || used.bytes().data() == confirmed.bytes().data()) continue;
    const auto& [spec, offset, bytes] = local_model_.formats.weights.live.entries()[entry];
    matches = matches && !confirmed.empty() &&
              used.slice(offset, bytes).text() == confirmed.slice(offset, bytes).text();
  }
  local_model_.engine->settle();
  return matches;
}

void Pull::unpack(std::size_t entry, const tensor::Buffer& model) {
  const auto& [spec, offset, bytes] = local_model_.formats.weights.live.entries()[entry];
  local_model_.engine->unpack(local_model_.tensors.values_of(spec.name), model.slice(offset, bytes),
                              spec.dtype);
}

}  // namespace fedring::trainer
