#include "tensor/hash.hpp"

#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // Redirects the calls below to the widest vectors that the processor has.
#endif

#include <algorithm>
#include <functional>

#include "tensor/copy.hpp"

namespace fedring::tensor {
namespace {

std::uint64_t term_of(std::uint64_t number, std::span<const std::byte> block) {
  const std::uint64_t contents = hash(block);
  return XXH3_64bits_withSeed(&contents, sizeof contents, number);
}

}  // namespace

std::uint64_t hash(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::uint64_t Digest::of(std::span<const std::byte> whole) {
  Digest digest;
  digest.add(0, whole);
  return digest.value();
}

void Digest::add(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::uint64_t within = offset % block_bytes;
    const auto piece = bytes.first(std::min<std::uint64_t>(block_bytes - within, bytes.size()));
    if (piece.size() == block_bytes) {
      sum_ += term_of(offset / block_bytes, piece);
    } else {
      tensor::copy(piece, std::span(ragged_[offset / block_bytes]).subspan(within).begin());
    }
    offset += piece.size();
    bytes = bytes.subspan(piece.size());
  }
}

std::uint64_t Digest::value() const {
  std::uint64_t sum = sum_;
  for (const auto& [number, block] : ragged_) sum += term_of(number, block);
  return sum;
}

// The sum comes first, and then each ragged block after its number.
std::vector<std::byte> Digest::encode() const {
  std::vector<std::byte> encoded;
  const auto append = [&encoded](const auto& value) {
    std::ranges::copy(std::as_bytes(std::span(&value, 1)), std::back_inserter(encoded));
  };
  append(sum_);
  for (const auto& [number, block] : ragged_) {
    append(number);
    append(block);
  }
  return encoded;
}

// The bytes that a ragged block has not had are 0.
void Digest::merge(std::span<const std::byte> encoded) {
  const auto take_number = [&encoded] {
    std::uint64_t number = 0;
    tensor::copy(encoded.first(sizeof number), std::as_writable_bytes(std::span(&number, 1)).begin());
    encoded = encoded.subspan(sizeof number);
    return number;
  };
  sum_ += take_number();
  for (; !encoded.empty(); encoded = encoded.subspan(block_bytes)) {
    auto& block = ragged_[take_number()];
    std::ranges::transform(block, encoded.first(block_bytes), block.begin(), std::bit_or());
  }
}

}  // namespace fedring::tensor
