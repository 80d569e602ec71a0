#include "trainer/pull.hpp"

#include <utility>

namespace fedring::trainer {

Pull::Pull(Kit& kit, Session& session) : kit_(kit), session_(session) {
  const auto& entries = kit.formats.weights.live.entries();
  for (std::size_t entry = 0; entry < entries.size(); ++entry) {
    if (entries[entry].bytes > 0) entry_of_[kit.tensors.index_of(entries[entry].spec.name)] = entry;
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
  for (const auto& [index, entry] : entry_of_) note_order(index);  // Those that no pass asked for go last.
  if (asked_ != ranks_) session_.rank(ranks_ = asked_);
  std::ranges::fill(asked_, 0);
  asked_count_ = 0;
}

void Pull::begin(roles::Round round) {
  round_ = round;
  fetched_.assign(asked_.size(), {});
}

bool Pull::fetch(std::size_t index, const Mailbox::Pause& pause) {
  const auto found = entry_of_.find(index);
  if (found == entry_of_.end() || fetched_[found->second]) return true;
  const std::optional<Arriving> arriving = session_.mailbox().await_tensor(round_, found->second, pause);
  if (!arriving) return false;
  unpack(found->second, arriving->data);
  kit_.engine->mark();  // It sends the pass out, ahead of the user's own.
  fetched_[found->second] = arriving->edition;
  return true;
}

bool Pull::finish(const roles::trainer::Train& work) {
  const roles::Edition right = session_.mailbox().edition_of(work.basis);
  bool sound = true;
  for (const auto& [index, entry] : entry_of_) {
    if (!fetched_[entry]) unpack(entry, std::any_cast<const tensor::Weights&>(work.model).live);
    sound = sound && (!fetched_[entry] || fetched_[entry] == right);
  }
  kit_.engine->settle();
  return sound;
}

void Pull::unpack(std::size_t entry, const tensor::Buffer& model) {
  const auto& [spec, offset, bytes] = kit_.formats.weights.live.entries()[entry];
  kit_.engine->unpack(kit_.tensors.values_of(spec.name), model.slice(offset, bytes), spec.dtype);
}

}  // namespace fedring::trainer
