// How a model is shared out among the aggregator's shards, and cut into *slices*, the units that travel and
// are aggregated. Any thread may read a Slicing.
//
// The model's buffers are dealt out to the shards in *stripes*, with no regard for where tensors begin. So
// every shard has a part of each large tensor, and all shards are busy with whichever layer is most urgent.
#pragma once

#include <optional>
#include <span>

#include "job/job.hpp"
#include "update/codec.hpp"
#include "update/model.hpp"

namespace fedring::update {

/// `offset` is in the model's live buffer or, if `kind` is frozen, in its frozen buffer.
struct Slice : EncodedSection {
  std::uint64_t local = 0;  ///< The offset in a buffer that has only this shard's stripes.
  /// The offset in a buffer that has only this shard's parameters, or only its buffer tensors, in their wide
  /// types.
  std::uint64_t wide = 0;
  // The offsets in the encoded delta of the whole live buffer, and in that of this shard's stripes.
  std::uint64_t encoded_offset = 0;
  std::uint64_t local_encoded_offset = 0;
  // The same two offsets for downloads, whose codec may differ.
  std::uint64_t download_offset = 0;
  std::uint64_t local_download_offset = 0;
  std::size_t entry = 0;       ///< The index of the layout's entry that the slice begins in.
  std::size_t index = 0;       ///< Among its shard's slices.
  std::uint64_t fragment = 0;  ///< As in `FragmentRange`.

  /// Moves all the offsets past this slice, to the numbers that follow it.
  void advance();
  /// This slice, with the codec and the encoded offsets of downloads in place of those of uploads.
  [[nodiscard]] Slice as_download() const;
};

/// Which shard's slices to make, and how large.
struct Cutting {
  std::size_t shard = 0;
  std::size_t shards = 1;
  std::uint64_t most_bytes = std::uint64_t{1} << 20U;  ///< For live slices. Frozen ones have this default.
  bool by_tensor = false;  ///< Otherwise a slice may hold several tensors of one type and kind.
  Codec codec = Codec::raw;
  std::uint64_t fragments = 0;
};

/// How both ends of the job's uplinks cut that shard's part of the model.
Cutting cutting_of(const job::Job& job, std::size_t shard, std::size_t shards);

/// One shard's slices: the live ones in order, and then the frozen ones. No slice is empty.
class Slicing {
 public:
  Slicing() = default;
  Slicing(const ModelLayout& layout, const Cutting& cutting);

  [[nodiscard]] std::span<const Slice> all() const { return slices_; }
  [[nodiscard]] std::span<const Slice> live() const { return all().first(live_count_); }
  [[nodiscard]] std::span<const Slice> frozen() const { return all().subspan(live_count_); }
  [[nodiscard]] const Slice& operator[](std::size_t index) const { return slices_[index]; }
  /// The live slices of one fragment, from the index `first` on. Without streaming, fragment 0 has all of
  /// them. With streaming it has none.
  [[nodiscard]] std::span<const Slice> of_fragment(std::uint64_t fragment, std::size_t first = 0) const;

  /// Where the slice begins if the frozen buffer follows the live one.
  [[nodiscard]] std::uint64_t address_of(const Slice& slice) const {
    return slice.offset + (slice.kind == Kind::frozen ? whole_live_bytes_ : 0);
  }
  /// The slice that begins at `address`, or null.
  [[nodiscard]] const Slice* at(std::uint64_t address) const;
  /// The live slices whose last byte is in this range.
  [[nodiscard]] std::span<const Slice> ending_in(std::uint64_t offset, std::uint64_t bytes) const;

  // The sizes of the shard's own buffers.
  [[nodiscard]] std::uint64_t live_bytes() const {
    return live().empty() ? 0 : live().back().local + live().back().bytes;
  }
  [[nodiscard]] std::uint64_t wide_bytes() const { return wide_bytes_; }
  [[nodiscard]] std::uint64_t buffers_bytes() const { return buffers_bytes_; }
  [[nodiscard]] std::uint64_t encoded_bytes() const {
    return live().empty() ? 0 : live().back().local_encoded_offset + encoded_bytes_of(live().back());
  }
  [[nodiscard]] std::uint64_t download_bytes() const {
    if (live().empty()) return 0;
    return live().back().local_download_offset + encoded_bytes_of(live().back().as_download());
  }

 private:
  void cut(const tensor::Layout& layout, const Cutting& cutting);

  std::vector<Slice> slices_;
  std::vector<std::vector<Slice>> by_fragment_;  // Empty without streaming.
  std::size_t live_count_ = 0;
  std::uint64_t whole_live_bytes_ = 0;
  std::uint64_t wide_bytes_ = 0;
  std::uint64_t buffers_bytes_ = 0;
};

/// The size of a section's numbers in their wide type.
std::uint64_t wide_bytes_of(const tensor::Section& section);

}  // namespace fedring::update
