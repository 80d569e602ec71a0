#include "uplink/downloads.hpp"

#include <cassert>
#include <utility>

namespace fedring::uplink {

using roles::ModelPart;
using tensor::Buffer;
using tensor::Slice;
using tensor::Slicing;

Downloads::Downloads(const job::Job& job, ModelMemory& memory, DownloadObserver* observer, std::size_t shards)
    : job_(job), memory_(memory), observer_(observer) {
  for (std::size_t shard = 0; shard < shards; ++shard)
    slicings_.emplace_back(memory.layout(), cutting_of(job, shard, shards));
}

std::shared_ptr<Downloads::Download> Downloads::begin(std::uint64_t tag, Buffer data, Slices slices) const {
  auto download = std::make_shared<Download>(Download{tag, std::move(data)});
  for (const Slicing& slicing : slicings_) download->by_shard.emplace_back((slicing.*slices)().size());
  return download;
}

void Downloads::expect(const ModelPart& part) {
  if (part.state == ModelPart::State::held) return;
  if (part.delta_base != 0 && part.delta_base != kept_.hash)
    throw ProtocolError("it sends an encoded delta for a model that is not here");
  if (part.frozen != memory_.frozen().hash && (!frozen_ || frozen_->tag != part.frozen))
    frozen_ = begin(part.frozen, memory_.take_on_host(memory_.layout().frozen.bytes()), &Slicing::frozen);
}

void Downloads::begin_model(const ModelPart& part) {
  const tensor::Layout& live = memory_.layout().live;
  live_.reset();  // Frees the old buffer first, so that the pool can reuse it.
  live_ = begin(part.candidate.value, memory_.device().staging().take(live.bytes()), &Slicing::live);

  if (observer_ == nullptr) return;
  missing_.clear();
  for (const tensor::Layout::Entry& entry : live.entries()) missing_.push_back(entry.bytes);
  observer_->begin_model(part.base_version.round, live_->data, missing_.size());
}

std::optional<channels::SliceLink::Destination> Downloads::land(std::size_t shard, std::uint64_t tag,
                                                                const Slice& slice, bool is_encoded,
                                                                const channels::Callback& completed) {
  const bool is_frozen = slice.kind == Kind::frozen;
  const Slicing& slicing = slicings_.at(shard);
  const std::size_t index = slicing.index_of(slice) - (is_frozen ? slicing.live().size() : 0);
  const std::shared_ptr<Download> download = is_frozen ? frozen_ : live_;
  if (!download || (!is_frozen && download->tag != tag) || download->by_shard[shard].has(index))
    return std::nullopt;
  if (is_encoded && kept_.hash == 0) throw ProtocolError("it sends an encoded delta, and no model is here");
  if (is_encoded && download->encoded.empty()) download->encoded = memory_.take_on_host(encoded_bytes());
  const Buffer numbers = download->data.slice(slice.offset, slice.bytes);
  const Buffer place =
      is_encoded ? download->encoded.slice(slice.encoded_offset, encoded_bytes_of(slice)) : numbers;
  const auto landed = [=, this, &slice, before = kept_.live](const channels::Callback& next) {
    if (is_encoded)
      add_decoded(slice, numbers.bytes(), before.slice(slice.offset, slice.bytes).bytes(), place.bytes());
    if (!is_encoded && slice.codec != tensor::Codec::raw) download->all_encoded = false;
    download->by_shard[shard].add(index);
    if (download == live_) note_arrival(slice);
    if (download == frozen_ && download->whole())
      memory_.set_frozen({std::exchange(frozen_, nullptr)->data, download->tag});
    next();
    if (download->whole()) completed();
  };
  return {{place, landed}};
}

std::uint64_t Downloads::encoded_bytes() const {
  std::uint64_t end = 0;
  for (const Slicing& slicing : slicings_) {
    if (!slicing.live().empty())
      end = std::max(end, slicing.live().back().encoded_offset + encoded_bytes_of(slicing.live().back()));
  }
  return end;
}

void Downloads::note_arrival(const Slice& slice) {
  if (missing_.empty()) return;
  if (missing_[slice.entry] -= slice.bytes; missing_[slice.entry] == 0) observer_->note_arrival(slice.entry);
}

tensor::Weights Downloads::take(const roles::BaseVersion& base_version) {
  assert(live_ != nullptr);
  const std::shared_ptr<Download> download = std::exchange(live_, nullptr);
  if (observer_ != nullptr) observer_->confirm(base_version, download->data);
  tensor::Weights model{download->data, memory_.frozen()};
  if (download->all_encoded && !download->encoded.empty())
    model.encoded_delta = {download->encoded, kept_.hash};
  if (job_.compression != job::Compression::none) kept_ = {download->data, base_version.model_hash};
  return model;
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

}  // namespace fedring::uplink
