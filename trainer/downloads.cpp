#include "trainer/downloads.hpp"

#include <utility>

namespace fedring::trainer {

using roles::Part;
using tensor::Buffer;
using tensor::Slice;
using tensor::Slicing;

Downloads::Downloads(Workshop& shop, std::size_t shards) : shop_(shop), parts_(shards) {
  for (std::size_t shard = 0; shard < shards; ++shard) {
    slicings_.emplace_back(shop.formats.weights,
                           shop.steps ? tensor::Cutting{shard, shards, shop.steps->slice_bytes, true}
                                      : tensor::Cutting{shard, shards});
  }
}

std::shared_ptr<Downloads::Download> Downloads::begin(std::uint64_t tag, Buffer data, Slices slices) const {
  auto download = std::make_shared<Download>(Download{tag, std::move(data)});
  for (const Slicing& slicing : slicings_) download->by_shard.emplace_back((slicing.*slices)().size());
  return download;
}

void Downloads::announce(std::size_t shard, const Part& part) {
  if (part.state != Part::State::provisional) parts_.at(shard) = part;
  if (part.state == Part::State::held) return;
  const auto& [live, frozen] = shop_.formats.weights;
  if (part.frozen != shop_.frozen.hash && (!frozen_ || frozen_->tag != part.frozen))
    frozen_ = begin(part.frozen, shop_.host_memory.take(frozen.bytes()), &Slicing::frozen);
  if (live_ && live_->tag >= part.edition.value) return;
  live_.reset();  // Its buffer can then be the one that is taken.
  live_ = begin(part.edition.value, shop_.device->staging().take(live.bytes()), &Slicing::live);

  if (!shop_.by_priority()) return;
  missing_.clear();
  for (const tensor::Layout::Entry& entry : live.entries()) missing_.push_back(entry.bytes);
  shop_.mailbox.put(Arriving{part.basis.round, live_->data}, missing_.size());
}

std::optional<channels::SliceLink::Landing> Downloads::land(std::size_t shard, std::uint64_t tag,
                                                            const Slice& slice,
                                                            const channels::Callback& completed) {
  const bool is_frozen = slice.kind == Kind::frozen;
  const Slicing& slicing = slicings_.at(shard);
  const std::size_t index = slicing.index_of(slice) - (is_frozen ? slicing.live().size() : 0);
  const std::shared_ptr<Download> download = is_frozen ? frozen_ : live_;
  if (!download || (!is_frozen && download->tag != tag) || download->by_shard[shard].has(index))
    return std::nullopt;
  const auto landed = [=, this, &slice](const channels::Callback& next) {
    download->by_shard[shard].add(index);
    if (download == live_) note_arrival(slice);
    if (download == frozen_ && download->whole())
      shop_.frozen = {std::exchange(frozen_, nullptr)->data, download->tag};
    next();
    if (download->whole()) completed();
  };
  return {{download->data.slice(slice.offset, slice.bytes), landed}};
}

void Downloads::note_arrival(const Slice& slice) {
  if (missing_.empty()) return;
  if (missing_[slice.entry] -= slice.bytes; missing_[slice.entry] == 0)
    shop_.mailbox.note_arrival(slice.entry);
}

Downloads::State Downloads::state_of(const roles::Basis& basis) const {
  std::size_t held = 0;
  for (const std::optional<Part>& part : parts_) {
    if (!part || part->basis != basis) return State::awaited;
    held += part->state == Part::State::held ? 1 : 0;
  }
  if (held > 0) return held == shards() ? State::held : State::disputed;
  const Part& part = parts_.front().value();
  const bool whole =
      live_ && live_->tag == part.edition.value && live_->whole() && shop_.frozen.hash == part.frozen;
  return whole ? State::whole : State::awaited;
}

Buffer Downloads::take(const roles::Basis& basis) {
  if (shop_.by_priority()) shop_.mailbox.confirm(basis, live_->data);
  return std::exchange(live_, nullptr)->data;
}

std::vector<roles::Unfinished> Downloads::unfinished(std::size_t shard) const {
  std::vector<roles::Unfinished> all;
  for (const auto& download : {frozen_, live_}) {
    if (download) all.push_back({download->tag, download->by_shard[shard].leading()});
  }
  return all;
}

std::uint64_t Downloads::slices_moved() const {
  std::uint64_t total = 0;
  for (std::size_t shard = 0; shard < shards(); ++shard) {
    for (const roles::Unfinished& each : unfinished(shard)) total += each.slices;
  }
  return total;
}

}  // namespace fedring::trainer
