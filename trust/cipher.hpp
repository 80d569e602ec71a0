// AES-256 in counter mode, for bytes that a peer may hold before it may read them. The cipher does not
// authenticate, since TLS does that. Any thread may call these functions.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace fedring::trust {

using CipherKey = std::array<std::uint64_t, 4>;

CipherKey make_cipher_key();

/// For one text. Two different texts must not share both the key and the nonce.
struct Cipher {
  static constexpr std::uint64_t block_bytes = 16;
  static constexpr double largest_normal = 8.6;

  CipherKey key{};
  std::uint64_t nonce = 0;

  /// Encrypts or decrypts the part of the text that begins at `offset`, which must be a multiple of
  /// `block_bytes`. `out` has the size of `in`, and may be `in` itself.
  void apply(std::span<const std::byte> in, std::span<std::byte> out, std::uint64_t offset = 0) const;
  /// Fills `out` with the pseudorandom bytes that `apply` uses, from any `offset` on.
  void keystream(std::span<std::byte> out, std::uint64_t offset) const;
  /// Fills `out` with standard normal numbers, beginning with the one of that `index`. Each is made from the
  /// keystream by the Box-Muller transform, with 53 bits, and is smaller than `largest_normal` in magnitude.
  void normal(std::span<double> out, std::uint64_t index) const;
};

}  // namespace fedring::trust
