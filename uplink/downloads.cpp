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
      is_secure_ = is_secure_ || slice.codec == update::Codec::masked;
      is_streamed_ = is_streamed_ || slice.fragment != 0;
      if (slice.is_compressed())
        encoded_bytes_ =
            std::max(encoded_bytes_, slice.download_offset + encoded_bytes_of(slice.as_download()));
    }
  }
  keeps_base_ = encoded_bytes_ > 0 || is_streamed_ || handlers_.add_unmasked != nullptr;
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
  const bool is_unchanged = is_streamed_ && part.delta_base != 0 && part.fragment == 0;
  live_->model = is_unchanged ? kept_.model : memory_.take_model();
  live_->assembly = Assembly::of(live_->model, kept_.model, handlers_.offload);
  for (Part& each : live_->by_shard) {
    if (is_secure_) each.digests = std::make_shared<std::vector<roles::Bytes>>(each.arrivals.size());
  }

  if (handlers_.observer == nullptr) return;
  missing_.clear();
  for (const tensor::Layout::Entry& entry : memory_.layout.live.entries()) missing_.push_back(entry.bytes);
  handlers_.observer->begin_model(part.base_version.round, live_->model.live, missing_.size());
}

// Under secure aggregation, the base's slices would lack their digests.
void Downloads::start_from(const roles::BaseVersion& base_version, const update::Model& model) {
  if (is_streamed_ && !is_secure_ && kept_.hash == 0 && !live_) kept_ = {model, base_version.model_hash};
}

// What one shard says of the base holds for the slices of all shards.
void Downloads::keep_other_fragments(std::uint64_t fragment) {
  std::vector<Slice> slices;
  for (std::size_t shard = 0; shard < shards(); ++shard) {
    Part& part = live_->by_shard[shard];
    for (const Slice& slice : slicings_[shard].live()) {
      if (slice.fragment == fragment || !part.arrivals.add(slice.index)) continue;
      slices.push_back(slice);
      if (is_secure_) (*part.digests)[slice.index] = (*kept_.digests.at(shard))[slice.index];
    }
  }
  if (!slices.empty()) live_->assembly->keep(slices, finishing(slices));
}

void Downloads::note_part(std::size_t shard, const ModelPart& part) {
  if (!live_ || live_->tag != part.candidate.value) return;
  if (is_streamed_ && part.delta_base != 0) keep_other_fragments(part.fragment);
  if (part.is_encrypted && is_secure_)
    throw ProtocolError("it encrypts a model whose digest the sites must agree on");
  Part& own = live_->by_shard.at(shard);
  own.is_encrypted = own.is_encrypted || part.is_encrypted;
  if (part.key) {
    own.reveal = [key = *part.key, is_malformed = own.is_malformed](const Assembly::Arrival& arrival,
                                                                    tensor::Out next, tensor::In base) {
      const tensor::Out bytes = arrival.bytes.bytes();
      channels::cipher_for(key, arrival.slice, arrival.is_encoded).apply(bytes, bytes);
      if (!arrival.is_encoded) return;
      is_well_formed(arrival.slice, bytes) ? add_decoded(arrival.slice, next, base, bytes)
                                           : is_malformed->store(true);
    };
  } else if (part.unmasking && is_secure_) {
    own.reveal = [unmasking = *part.unmasking, add = handlers_.add_unmasked, digests = own.digests](
                     const Assembly::Arrival& arrival, tensor::Out next, tensor::In base) {
      add(unmasking, arrival.slice, next, base);
      (*digests)[arrival.slice.index] = sha256(arrival.bytes.text());
    };
  }
  reveal(own);
}

std::optional<channels::SliceLink::Destination> Downloads::land(std::size_t shard, std::uint64_t tag,
                                                                const Slice& slice, bool is_encoded) {
  if (slice.kind == Kind::frozen) return land_frozen(shard, slice);
  const std::size_t index = slice.index;
  if (!live_ || live_->tag != tag || live_->by_shard[shard].arrivals.has(index)) return std::nullopt;
  if (is_encoded && kept_.hash == 0) throw ProtocolError("it sends an encoded delta, and no model is here");
  const bool can_unmask = handlers_.add_unmasked != nullptr && tensor::wide(slice.dtype) == slice.dtype;
  if (is_encoded && is_secure_ && !can_unmask)
    throw ProtocolError("it sends a masked sum that only it can unmask");
  Assembly::Arrival arrival{slice.as_download(), is_encoded};
  if (arrival.is_compressed() && live_->encoded.empty()) live_->encoded = memory_.deltas.take(encoded_bytes_);
  arrival.bytes = arrival.is_compressed()
                      ? live_->encoded.slice(slice.download_offset, encoded_bytes_of(arrival.slice))
                      : live_->assembly->place_for(slice);
  const auto arrived = [=, this, download = std::weak_ptr(live_)](const channels::Callback& next) {
    if (!live_ || download.lock() != live_) return next();
    Part& part = live_->by_shard[shard];
    if (arrival.is_compressed() && !part.is_encrypted &&
        !is_well_formed(arrival.slice, arrival.bytes.bytes()))
      throw ProtocolError(update::malformed_slice);
    if (!part.arrivals.add(index)) return next();
    if (!is_encoded && arrival.slice.codec != update::Codec::raw) live_->all_encoded = false;
    if (!is_encoded && is_secure_) (*part.digests)[index] = sha256(arrival.bytes.text());
    store(part, arrival, next);
  };
  return {{is_encoded ? arrival.bytes.slice(0, encoded_bytes_of(arrival.slice)) : arrival.bytes, arrived}};
}

// The connection reads on only once the slice is stored, so no slices pile up.
void Downloads::store(Part& part, const Assembly::Arrival& arrival, const channels::Callback& next) {
  if (part.is_encrypted || (is_secure_ && arrival.is_encoded)) {
    part.set_aside.push_back(live_->assembly->set_aside(arrival, next));
    return reveal(part);
  }
  const std::shared_ptr<Download> download = live_;  // The last slice may have the download handed over.
  download->assembly->add(arrival, [next, finish = finishing({arrival.slice})] {
    next();
    finish();
  });
}

void Downloads::reveal(Part& part) {
  if (!part.reveal || part.set_aside.empty()) return;
  std::vector<Slice> slices;
  std::ranges::transform(part.set_aside, std::back_inserter(slices), &Assembly::Arrival::slice);
  live_->assembly->reveal(std::exchange(part.set_aside, {}), part.reveal, finishing(std::move(slices)));
}

bool Downloads::restart_if_malformed() {
  for (std::size_t shard = 0; shard < shards(); ++shard) {
    if (!*live_->by_shard[shard].is_malformed) continue;
    begin_model({.candidate = {live_->tag}});
    handlers_.refused(shard, update::malformed_slice);
    return true;
  }
  return false;
}

channels::Callback Downloads::finishing(std::vector<Slice> slices) {
  return alive_.wrap([this, slices = std::move(slices), download = std::weak_ptr(live_)] {
    if (!live_ || download.lock() != live_ || restart_if_malformed()) return;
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
  const std::size_t index = slice.index - slicings_.at(shard).live().size();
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
  if (!is_secure_) return {};
  std::string text = std::to_string(memory_.frozen.digest());
  for (const Part& part : live_->by_shard) {
    for (const roles::Bytes& digest : *part.digests) text += digest.value;
  }
  return sha256(text);
}

roles::ModelId Downloads::take(const roles::BaseVersion& base_version) {
  assert(live_ != nullptr);
  const std::shared_ptr<Download> download = std::exchange(live_, nullptr);
  const auto model = std::make_shared<update::Model>(download->model);
  model->frozen = memory_.frozen.digest();
  if (download->all_encoded && !download->encoded.empty())
    model->encoded_delta = {download->encoded, kept_.hash};
  if (!keeps_base_) return model;
  kept_ = {download->model, base_version.model_hash};
  std::ranges::transform(download->by_shard, std::back_inserter(kept_.digests), &Part::digests);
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
