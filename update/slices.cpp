#include "update/slices.hpp"

#include <algorithm>
#include <bit>
#include <cassert>

#include "tensor/hash.hpp"
#include "update/streaming.hpp"

namespace fedring::update {
namespace {

constexpr std::uint64_t widest_stripe = std::uint64_t{256} << 10U;
/// With this many stripes each, the shards' loads are within a few percent.
constexpr std::uint64_t fewest_stripes = 32;
constexpr std::uint64_t widest_number = 8;

/// Each stripe travels with a frame's header, which must stay small beside the stripe's encoding.
std::uint64_t narrowest_stripe_for(Codec codec) {
  static_assert(widest_stripe % (chunk_numbers * widest_number) == 0);
  if (codec == Codec::topk) return widest_stripe;
  return codec == Codec::int4 ? widest_stripe / 4 : tensor::Digest::block_bytes;
}

/// The size of a stripe. It is whole blocks of the digest, so that the shards' hashes add up to the model's.
/// It is whole blocks of the codec too, so that the encoding does not depend on the number of shards.
std::uint64_t stripe_of(std::uint64_t bytes, std::size_t shards, Codec codec) {
  if (shards == 1) return tensor::Layout::max_bytes;
  return std::clamp(std::bit_floor(bytes / shards / fewest_stripes), narrowest_stripe_for(codec),
                    widest_stripe);
}

Codec codec_of(job::Compression compression) {
  switch (compression) {  // clang-format off
    case job::Compression::bf16: return Codec::bf16;
    case job::Compression::int8: return Codec::int8;
    case job::Compression::int4: return Codec::int4;
    case job::Compression::topk: return Codec::topk;
    default: return Codec::raw;
  }  // clang-format on
}

std::uint64_t next_multiple(std::uint64_t offset, std::uint64_t unit) { return (offset / unit + 1) * unit; }

}  // namespace

std::uint64_t wide_bytes_of(const tensor::Section& section) {
  return section.bytes / tensor::size_of(section.dtype) * tensor::size_of(tensor::wide(section.dtype));
}

Cutting cutting_of(const job::Job& job, std::size_t shard, std::size_t shards) {
  assert(shard < shards);
  if (job.steps) return {shard, shards, job.steps->slice_bytes, true};
  // The masked words of 16-bit floats are twice as large as the floats.
  if (job.privacy.threshold)
    return {shard, shards, Cutting{}.most_bytes / 2, false, Codec::masked, job.fragments()};
  return {.shard = shard, .shards = shards, .codec = codec_of(job.compression), .fragments = job.fragments()};
}

void Slice::advance() {
  const std::uint64_t encoded_size = encoded_bytes_of(*this);
  encoded_offset += encoded_size;
  local_encoded_offset += encoded_size;
  const std::uint64_t download_size = encoded_bytes_of(as_download());
  download_offset += download_size;
  local_download_offset += download_size;
  wide += wide_bytes_of(*this);
  local += bytes;
  offset += bytes;
}

Slice Slice::as_download() const {
  Slice download = *this;
  download.codec = download_codec_for(codec);
  download.encoded_offset = download_offset;
  download.local_encoded_offset = local_download_offset;
  return download;
}

Slicing::Slicing(const ModelLayout& layout, const Cutting& cutting) : whole_live_bytes_(layout.live.bytes()) {
  cut(layout.live, cutting);
  live_count_ = slices_.size();
  if (cutting.fragments > 0) {
    by_fragment_.resize(cutting.fragments + 1);
    for (const Slice& slice : slices_) by_fragment_[slice.fragment].push_back(slice);
  }
  cut(layout.frozen, {.shard = cutting.shard, .shards = cutting.shards, .by_tensor = cutting.by_tensor});
}

void Slicing::cut(const tensor::Layout& layout, const Cutting& cutting) {
  const std::uint64_t stripe = stripe_of(layout.bytes(), cutting.shards, cutting.codec);
  const std::uint64_t most = cutting.most_bytes / widest_number * widest_number;
  const auto end_of = [](const auto& part) { return part.offset + part.bytes; };
  auto entry = layout.entries().begin();
  const FragmentRanges ranges = cut_into_fragments(layout, cutting.fragments);
  auto range = ranges.begin();
  Slice slice;
  for (const tensor::Section& section : layout.sections()) {
    static_cast<EncodedSection&>(slice) = {section, codec_for(section, cutting.codec)};
    std::uint64_t& wide = section.kind == Kind::parameter ? wide_bytes_ : buffers_bytes_;
    slice.wide = wide;
    // An encoded slice may have any length, and raw numbers that follow it must be aligned.
    for (std::uint64_t* place : {&slice.encoded_offset, &slice.local_encoded_offset, &slice.download_offset,
                                 &slice.local_download_offset})
      *place += -*place % tensor::size_of(section.dtype);
    while (slice.offset < end_of(section)) {
      while (end_of(*entry) <= slice.offset) ++entry;
      while (range->end() <= slice.offset) ++range;
      slice.entry = entry - layout.entries().begin();
      slice.index = slices_.size();
      slice.fragment = range->fragment;
      slice.bytes = std::min({cutting.by_tensor ? end_of(*entry) : end_of(section), range->end(),
                              next_multiple(slice.offset, stripe), next_multiple(slice.offset, most)}) -
                    slice.offset;
      if (slice.offset / stripe % cutting.shards == cutting.shard) {
        slices_.push_back(slice);
        slice.advance();
      } else {
        slice.encoded_offset += encoded_bytes_of(slice);
        slice.download_offset += encoded_bytes_of(slice.as_download());
        slice.offset += slice.bytes;
      }
    }
    if (section.kind != Kind::frozen) wide = slice.wide;
  }
}

std::span<const Slice> Slicing::of_fragment(std::uint64_t fragment, std::size_t first) const {
  const std::span<const Slice> slices = by_fragment_.empty() ? live() : by_fragment_.at(fragment);
  return {std::ranges::lower_bound(slices, first, {}, &Slice::index), slices.end()};
}

const Slice* Slicing::at(std::uint64_t address) const {
  const auto found = std::ranges::lower_bound(slices_, address, {},
                                              [this](const Slice& slice) { return address_of(slice); });
  return found != slices_.end() && address_of(*found) == address ? &*found : nullptr;
}

std::span<const Slice> Slicing::ending_in(std::uint64_t offset, std::uint64_t bytes) const {
  const auto after = [slices = live()](std::uint64_t place) {
    return std::ranges::upper_bound(slices, place, {}, [](const Slice& s) { return s.offset + s.bytes; });
  };
  return {after(offset), after(offset + bytes)};
}

}  // namespace fedring::update
