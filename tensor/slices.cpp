#include "tensor/slices.hpp"

#include <algorithm>
#include <bit>

#include "tensor/hash.hpp"

namespace fedring::tensor {
namespace {

constexpr std::uint64_t widest_stripe = std::uint64_t{256} << 10U;
/// With this many stripes each, the shards' loads are within a few percent.
constexpr std::uint64_t fewest_stripes = 32;
constexpr std::uint64_t widest_number = 8;

/// Whole blocks of the digest, so that the shards' hashes add up to the model's.
std::uint64_t stripe_of(std::uint64_t bytes, std::size_t shards) {
  if (shards == 1) return Layout::max_bytes;
  return std::clamp(std::bit_floor(bytes / shards / fewest_stripes), Digest::block_bytes, widest_stripe);
}

std::uint64_t next_multiple(std::uint64_t offset, std::uint64_t unit) { return (offset / unit + 1) * unit; }

}  // namespace

std::uint64_t wide_bytes_of(const Section& section) {
  return section.bytes / size_of(section.dtype) * size_of(wide(section.dtype));
}

Slicing::Slicing(const WeightsLayout& layout, const Cutting& cutting)
    : whole_live_bytes_(layout.live.bytes()) {
  cut(layout.live, cutting);
  live_count_ = slices_.size();
  cut(layout.frozen, cutting);
}

void Slicing::cut(const Layout& layout, const Cutting& cutting) {
  const std::uint64_t stripe = stripe_of(layout.bytes(), cutting.shards);
  const std::uint64_t most = cutting.most_bytes / widest_number * widest_number;
  const auto end_of = [](const auto& part) { return part.offset + part.bytes; };
  auto entry = layout.entries().begin();
  std::uint64_t local = 0;
  for (const Section& section : layout.sections()) {
    for (std::uint64_t offset = section.offset, end = 0; offset < end_of(section); offset = end) {
      while (end_of(*entry) <= offset) ++entry;
      end = std::min({cutting.by_tensor ? end_of(*entry) : end_of(section), next_multiple(offset, stripe),
                      next_multiple(offset, most)});
      if (offset / stripe % cutting.shards != cutting.shard) continue;
      const Section numbers{section.dtype, section.kind, offset, end - offset};
      slices_.push_back(
          {numbers, local, wide_bytes_, static_cast<std::size_t>(entry - layout.entries().begin())});
      local += numbers.bytes;
      if (section.kind == Kind::parameter) wide_bytes_ += wide_bytes_of(numbers);
    }
  }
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

std::uint64_t Arrivals::leading() const {
  return std::find(present_.begin(), present_.end(), false) - present_.begin();
}

void Arrivals::add(std::size_t index) {
  missing_ -= present_[index] ? 0 : 1;
  present_[index] = true;
}

}  // namespace fedring::tensor
