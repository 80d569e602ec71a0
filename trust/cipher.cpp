#include "trust/cipher.hpp"

#include <endian.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numbers>
#include <vector>

#include "trust/x509.hpp"

namespace fedring::trust {

CipherKey make_cipher_key() {
  CipherKey key{};
  require(RAND_priv_bytes(reinterpret_cast<unsigned char*>(key.data()), sizeof key) == 1);
  return key;
}

void Cipher::apply(std::span<const std::byte> in, std::span<std::byte> out, std::uint64_t offset) const {
  assert(in.size() == out.size() && offset % block_bytes == 0);
  constexpr std::size_t most_at_once = std::size_t{1} << 30U;  // OpenSSL counts bytes in an int.
  const std::array<std::uint64_t, 2> counter{nonce, htobe64(offset / block_bytes)};
  static const EVP_CIPHER* const aes = EVP_CIPHER_fetch(nullptr, "AES-256-CTR", nullptr);
  const auto context = own(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  require(EVP_EncryptInit_ex2(context.get(), aes, reinterpret_cast<const unsigned char*>(key.data()),
                              reinterpret_cast<const unsigned char*>(counter.data()), nullptr) == 1);
  for (std::size_t done = 0; done < in.size(); done += most_at_once) {
    int written = 0;
    require(EVP_EncryptUpdate(context.get(), reinterpret_cast<unsigned char*>(&out[done]), &written,
                              reinterpret_cast<const unsigned char*>(&in[done]),
                              static_cast<int>(std::min(most_at_once, in.size() - done))) == 1);
  }
}

void Cipher::keystream(std::span<std::byte> out, std::uint64_t offset) const {
  if (const std::uint64_t skipped = offset % block_bytes; skipped > 0) {
    std::array<std::byte, block_bytes> block{};
    apply(block, block, offset - skipped);
    const std::size_t taken = std::min<std::size_t>(block_bytes - skipped, out.size());
    std::ranges::copy(std::span(block).subspan(skipped, taken), out.begin());
    out = out.subspan(taken);
    offset += block_bytes - skipped;
  }
  std::ranges::fill(out, std::byte{});
  apply(out, out, offset);
}

// Each block of the keystream gives two numbers.
void Cipher::normal(std::span<double> out, std::uint64_t index) const {
  const std::uint64_t skipped = index % 2;
  std::vector<std::uint64_t> bits((skipped + out.size() + 1) / 2 * 2);
  keystream(std::as_writable_bytes(std::span(bits)), index / 2 * block_bytes);
  const auto uniform = [](std::uint64_t word) { return static_cast<double>((word >> 11U) + 1) * 0x1p-53; };
  for (std::size_t pair = 0; pair < bits.size(); pair += 2) {
    const double radius = std::sqrt(-2 * std::log(uniform(bits[pair])));
    const double angle = 2 * std::numbers::pi * uniform(bits[pair + 1]);
    const double first = radius * std::cos(angle);
    const double second = radius * std::sin(angle);
    if (pair >= skipped) out[pair - skipped] = first;
    if (pair + 1 - skipped < out.size()) out[pair + 1 - skipped] = second;
  }
}

}  // namespace fedring::trust
