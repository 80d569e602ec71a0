// XXH3 checksums. They detect accidents, not forgery.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace fedring::tensor {

std::uint64_t hash(std::span<const std::byte> bytes);

/// The hash of a model's buffer, whose pieces may come in any order. The hash is a sum over blocks, so the
/// values of digests that share no block add up to the hash of the whole.
class Digest {
 public:
  static constexpr std::uint64_t block_bytes = 4096;

  static std::uint64_t of(std::span<const std::byte> whole);

  /// Each byte must be added only once.
  void add(std::uint64_t offset, std::span<const std::byte> bytes);
  [[nodiscard]] std::uint64_t value() const;

  /// What another process needs in order to `merge` this digest.
  [[nodiscard]] std::vector<std::byte> encode() const;
  /// Adds the bytes that another digest has had. The two may share blocks.
  void merge(std::span<const std::byte> encoded);

 private:
  std::uint64_t sum_ = 0;
  std::map<std::uint64_t, std::array<std::byte, block_bytes>> ragged_;  // Blocks that came in pieces.
};

}  // namespace fedring::tensor
