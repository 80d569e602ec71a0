#include "uplink/downloads.hpp"

#include <cassert>
#include <utility>

#include "update/model.hpp"
#include "uplink/primitives.hpp"

namespace fedring::uplink {

using roles::ModelPart;
using tensor::Buffer;
using update::Slice;
using update::Slicing;

Downloads::Downloads(std::vector<Slicing> slicings, ModelMemory memory, Handlers handlers)
    : slicings_(std::move(slicings)), memory_(std::move(memory)), handlers_(std::move(handlers)) {
  for (const Slicing& slicing : slicings_) {
    for (const Slice& slice : slicing.live()) {
      if (slice.is_compressed())
        encoded_bytes_ = std::max(encoded_bytes_, slice.encoded_offset + encoded_bytes_of(slice));
    }
  }
}

std::shared_ptr<Downloads::Download> Downloads::begin(std::uint64_t tag, Slices slices) const {
  auto download = std::make_shared<Download>(Download{tag});
  for (const Slicing& slicing : slicings_) {
    download->by_shard.push_back({roles::Arrivals((slicing.*slices)().size())});
    download->unfinished += (slicing.*slices)().size();
  }
  return download;
}

void Downloads::expect(const ModelPart& part) {
  if (part.state == ModelPart::State::held) return;
  if (part.delta_base != 0 && part.delta_base != kept_.hash)
    throw ProtocolError("it sends an encoded delta for a model that is not here");
  if (part.frozen != memory_.frozen.digest() && (!frozen_ || frozen_->tag != part.frozen))
    frozen_ = begin(part.frozen, &Slicing::frozen);
}

void Downloads::begin_model(const ModelPart& part) {
  live_ = begin(part.candidate.value, &Slicing::live);  // This frees the last version's memory for reuse.
  live_->model = memory_.take_model();
  live_->assembly = Assembly::of(live_->model, kept_.model, handlers_.offload);

  if (handlers_.observer == nullptr) return;
  missing_.clear();
  for (const tensor::Layout::Entry& entry : memory_.layout.live.entries()) missing_.push_back(entry.bytes);
  handlers_.observer->begin_model(part.base_version.round, live_->model.live, missing_.size());
}

void Downloads::note_encryption(std::size_t shard, const ModelPart& part) {
  if (!live_ || live_->tag != part.candidate.value || !part.is_encrypted) return;
  const auto is_masked = [](const Slice& slice) { return slice.codec == update::Codec::masked; };
  if (std::ranges::any_of(slicings_.at(shard).live(), is_masked))
    throw ProtocolError("it encrypts a model whose digest the sites must agree on");
  Part& own = live_->by_shard.at(shard);
  own.is_encrypted = true;
  if (part.key) own.key = part.key;
  decrypt(own);
}

std::optional<channels::SliceLink::Destination> Downloads::land(std::size_t shard, std::uint64_t tag,
                                                                const Slice& slice, bool is_encoded) {
  if (slice.kind == Kind::frozen) return land_frozen(shard, slice);
  const std::size_t index = slicings_.at(shard).index_of(slice);
  if (!live_ || live_->tag != tag || live_->by_shard[shard].arrivals.has(index)) return std::nullopt;
  if (is_encoded) {
    if (kept_.hash == 0) throw ProtocolError("it sends an encoded delta, and no model is here");
    if (live_->encoded.empty()) live_->encoded = memory_.deltas.take(encoded_bytes_);
  }
  const Assembly::Arrival arrival{slice, is_encoded,
                                  is_encoded
                                      ? live_->encoded.slice(slice.encoded_offset, encoded_bytes_of(slice))
                                      : live_->assembly->place_for(slice)};
  const auto arrived = [=, this, download = std::weak_ptr(live_)](const channels::Callback& next) {
    if (!live_ || download.lock() != live_) return next();
    if (!is_encoded && arrival.slice.codec != update::Codec::raw) live_->all_encoded = false;
    if (arrival.slice.codec == update::Codec::masked)
      live_->slice_digests[arrival.slice.offset] = sha256(arrival.bytes.text());
    live_->by_shard[shard].arrivals.add(index);
    store(live_->by_shard[shard], arrival, next);
  };
  return {{arrival.bytes, arrived}};
}

// The connection reads on only once the slice is stored, so no slices pile up.
void Downloads::store(Part& part, const Assembly::Arrival& arrival, const channels::Callback& next) {
  if (part.is_encrypted) {
    part.awaiting_key.push_back(live_->assembly->set_aside(arrival, next));
    return decrypt(part);
  }
  const std::shared_ptr<Download> download = live_;  // The last slice may have the download handed over.
  download->assembly->add(arrival, [next, finish = finishing({arrival.slice})] {
    next();
    finish();
  });
}

void Downloads::decrypt(Part& part) {
  if (!part.key || part.awaiting_key.empty()) return;
  std::vector<Slice> slices;
  std::ranges::transform(part.awaiting_key, std::back_inserter(slices), &Assembly::Arrival::slice);
  live_->assembly->decrypt(std::exchange(part.awaiting_key, {}), *part.key, finishing(std::move(slices)));
}

channels::Callback Downloads::finishing(std::vector<Slice> slices) {
  return alive_.wrap([this, slices = std::move(slices), download = std::weak_ptr(live_)] {
    if (!live_ || download.lock() != live_) return;
    live_->unfinished -= slices.size();
    for (const Slice& slice : slices) {
      if (missing_.empty()) break;
      missing_[slice.entry] -= slice.bytes;
      if (missing_[slice.entry] == 0) handlers_.observer->note_arrival(slice.entry);
    }
    if (live_->is_whole()) handlers_.completed();
  });
}

// The connection reads on only once the slice is in the store, so no slices pile up.
std::optional<channels::SliceLink::Destination> Downloads::land_frozen(std::size_t shard,
                                                                       const Slice& slice) {
  const std::size_t index = slicings_.at(shard).index_of(slice) - slicings_[shard].live().size();
  if (!frozen_ || frozen_->by_shard[shard].arrivals.has(index)) return std::nullopt;
  const auto stored = [this, shard, index, download = frozen_] {
    roles::Arrivals& arrivals = download->by_shard[shard].arrivals;
    if (download != frozen_ || arrivals.has(index))
      return;  // The slice may have come again over a new connection.
    arrivals.add(index);
    if (--download->unfinished > 0) return;
    memory_.frozen.set_digest(std::exchange(frozen_, nullptr)->tag);
    handlers_.completed();
  };
  const Buffer place = Buffer::unpooled(slice.bytes);
  const auto landed = [this, &slice, place, stored, download = frozen_](const channels::Callback& next) {
    if (download != frozen_) return next();
    memory_.frozen.write(slice.offset, place, alive_.wrap([next, stored] {
      next();
      stored();
    }));
  };
  return {{place, landed}};
}

roles::Bytes Downloads::secure_digest() const {
  if (live_->slice_digests.empty()) return {};
  std::string text = std::to_string(memory_.frozen.digest());
  for (const auto& [offset, digest] : live_->slice_digests) text += digest.value;
  return sha256(text);
}

roles::ModelId Downloads::take(const roles::BaseVersion& base_version) {
  assert(live_ != nullptr);
  const std::shared_ptr<Download> download = std::exchange(live_, nullptr);
  const auto model = std::make_shared<update::Model>(download->model);
  model->frozen = memory_.frozen.digest();
  if (download->all_encoded && !download->encoded.empty())
    model->encoded_delta = {download->encoded, kept_.hash};
  if (encoded_bytes_ > 0) kept_ = {download->model, base_version.model_hash};
  return model;
}

void Downloads::describe(std::size_t shard, roles::Hello& hello) const {
  hello.frozen = memory_.frozen.digest();
  hello.kept = kept_.hash;
  for (const auto& download : {frozen_, live_}) {
    if (!download) continue;
    hello.downloads.push_back({download->tag, download->by_shard[shard].arrivals.leading()});
    for (const Part& each : download->by_shard)
      hello.slices_moved = hello.slices_moved.value_or(0) + each.arrivals.leading();
  }
}

}  // namespace fedring::uplink
