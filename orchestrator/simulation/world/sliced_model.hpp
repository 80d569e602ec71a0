// The model of a simulation. It has the real layout, buffers and slices, so the real code decides where each
// slice goes, when it is aggregated, and which download it belongs to. Only the first word of each slice has
// a value, and a model's *bits* are the sum of those words. So a model that has one slice of another version
// has other bits.
#pragma once

#include <cstring>

#include "update/slices.hpp"

namespace fedring::simulation {

class SlicedModel {
 public:
  static constexpr std::size_t tensors = 3;
  /// The narrowest stripe.
  static constexpr std::uint64_t slice_bytes = 4096;

  /// Each of the root's shards has one slice of each tensor, or with streaming as many as there are
  /// fragments.
  explicit SlicedModel(const job::Job& job) {
    const std::size_t shards = job.aggregator.shards;
    const update::Codec codec = job.privacy.threshold ? update::Codec::masked : update::Codec::raw;
    const std::vector<std::uint64_t> shape{std::max<std::uint64_t>(job.fragments(), 1) * shards *
                                           slice_bytes / sizeof(double)};
    layout_ =
        update::ModelLayout({{"a", Dtype::f64, shape}, {"b", Dtype::f64, shape}, {"c", Dtype::f64, shape}});
    for (std::size_t shard = 0; shard < shards; ++shard)
      sharded_.emplace_back(layout_,
                            update::Cutting{shard, shards, slice_bytes, true, codec, job.fragments()});
    unsharded_.emplace_back(layout_, update::Cutting{0, 1, slice_bytes, true, codec, job.fragments()});
  }

  [[nodiscard]] const update::ModelLayout& layout() const { return layout_; }
  /// By shard. `shards` is 1 for a middle aggregator.
  [[nodiscard]] const std::vector<update::Slicing>& slicings(std::size_t shards) const {
    return shards == 1 ? unsharded_ : sharded_;
  }

 private:
  update::ModelLayout layout_;
  std::vector<update::Slicing> sharded_;
  std::vector<update::Slicing> unsharded_;
};

inline std::uint64_t word_at(const tensor::Buffer& buffer, std::uint64_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, &buffer.bytes()[offset], sizeof word);
  return word;
}

inline void set_word(const tensor::Buffer& buffer, std::uint64_t offset, std::uint64_t word) {
  std::memcpy(&buffer.bytes()[offset], &word, sizeof word);
}

/// Of a whole model, or of one of its tensors.
inline std::uint64_t bits_of(const tensor::Buffer& slices) {
  std::uint64_t bits = 0;
  for (std::uint64_t offset = 0; offset < slices.size(); offset += SlicedModel::slice_bytes)
    bits += word_at(slices, offset);
  return bits;
}

}  // namespace fedring::simulation
