#include "uplink/downloads.hpp"

#include <cassert>
#include <utility>

#include "update/model.hpp"

namespace fedring::uplink {

using roles::ModelPart;
using tensor::Buffer;
using update::Slice;
using update::Slicing;

Downloads::Downloads(std::vector<Slicing> slicings, ModelMemory memory, DownloadObserver* observer)
    : slicings_(std::move(slicings)), memory_(std::move(memory)), observer_(observer) {
  for (const Slicing& slicing : slicings_) {
    for (const Slice& slice : slicing.live()) {
      if (slice.codec != update::Codec::raw)
        encoded_bytes_ = std::max(encoded_bytes_, slice.encoded_offset + encoded_bytes_of(slice));
    }
  }
}

std::shared_ptr<Downloads::Download> Downloads::begin(std::uint64_t tag, Slices slices) const {
  auto download = std::make_shared<Download>(Download{tag});
  for (const Slicing& slicing : slicings_) download->by_shard.emplace_back((slicing.*slices)().size());
  return download;
}

void Downloads::expect(const ModelPart& part) {
  if (part.state == ModelPart::State::held) return;
  if (part.delta_base != 0 && part.delta_base != kept_.hash)
    throw ProtocolError("it sends an encoded delta for a model that is not here");
  if (part.frozen != memory_.frozen().digest() && (!frozen_ || frozen_->tag != part.frozen))
    frozen_ = begin(part.frozen, &Slicing::frozen);
}

void Downloads::begin_model(const ModelPart& part) {
  live_ = begin(part.candidate.value, &Slicing::live);  // This frees the last version's memory for reuse.
  live_->live = memory_.take_copy();

  if (observer_ == nullptr) return;
  missing_.clear();
  for (const tensor::Layout::Entry& entry : memory_.layout().live.entries()) missing_.push_back(entry.bytes);
  observer_->begin_model(part.base_version.round, live_->live, missing_.size());
}

std::optional<channels::SliceLink::Destination> Downloads::land(std::size_t shard, std::uint64_t tag,
                                                                const Slice& slice, bool is_encoded,
                                                                const channels::Callback& completed) {
  if (slice.kind == Kind::frozen) return land_frozen(shard, slice, completed);
  const std::size_t index = slicings_.at(shard).index_of(slice);
  if (!live_ || live_->tag != tag || live_->by_shard[shard].has(index)) return std::nullopt;
  if (is_encoded && kept_.hash == 0) throw ProtocolError("it sends an encoded delta, and no model is here");
  if (is_encoded && live_->encoded.empty()) live_->encoded = encoded_memory_.take(encoded_bytes_);
  const Buffer numbers = live_->live.slice(slice.offset, slice.bytes);
  const Buffer place =
      is_encoded ? live_->encoded.slice(slice.encoded_offset, encoded_bytes_of(slice)) : numbers;
  const auto landed = [=, this, &slice, download = live_,
                       before = kept_.live](const channels::Callback& next) {
    if (is_encoded)
      add_decoded(slice, numbers.bytes(), before.slice(slice.offset, slice.bytes).bytes(), place.bytes());
    if (!is_encoded && slice.codec != update::Codec::raw) download->all_encoded = false;
    download->by_shard[shard].add(index);
    if (download == live_) note_arrival(slice);
    next();
    if (download->whole()) completed();
  };
  return {{place, landed}};
}

// The connection reads on only once the slice is in the store, so no slices pile up.
std::optional<channels::SliceLink::Destination> Downloads::land_frozen(std::size_t shard, const Slice& slice,
                                                                       const channels::Callback& completed) {
  const std::size_t index = slicings_.at(shard).index_of(slice) - slicings_[shard].live().size();
  if (!frozen_ || frozen_->by_shard[shard].has(index)) return std::nullopt;
  const auto stored = [this, shard, index, completed, download = frozen_] {
    download->by_shard[shard].add(index);
    if (download != frozen_ || !download->whole()) return;
    memory_.frozen().set_digest(std::exchange(frozen_, nullptr)->tag);
    completed();
  };
  const Buffer place = Buffer::unpooled(slice.bytes);
  const auto landed = [this, &slice, place, stored, download = frozen_](const channels::Callback& next) {
    if (download != frozen_) return next();
    memory_.frozen().write(slice.offset, place, alive_.wrap([next, stored] {
      next();
      stored();
    }));
  };
  return {{place, landed}};
}

void Downloads::note_arrival(const Slice& slice) {
  if (missing_.empty()) return;
  if (missing_[slice.entry] -= slice.bytes; missing_[slice.entry] == 0) observer_->note_arrival(slice.entry);
}

roles::ModelId Downloads::take(const roles::BaseVersion& base_version) {
  assert(live_ != nullptr);
  const std::shared_ptr<Download> download = std::exchange(live_, nullptr);
  const auto model =
      std::make_shared<update::Model>(update::Model{download->live, memory_.frozen().digest()});
  if (download->all_encoded && !download->encoded.empty())
    model->encoded_delta = {download->encoded, kept_.hash};
  if (encoded_bytes_ > 0) kept_ = {download->live, base_version.model_hash};
  return model;
}

void Downloads::describe(std::size_t shard, roles::Hello& hello) const {
  hello.frozen = memory_.frozen().digest();
  hello.kept = kept_.hash;
  for (const auto& download : {frozen_, live_}) {
    if (!download) continue;
    hello.downloads.push_back({download->tag, download->by_shard[shard].leading()});
    for (const roles::Arrivals& each : download->by_shard)
      hello.slices_moved = hello.slices_moved.value_or(0) + each.leading();
  }
}

}  // namespace fedring::uplink
