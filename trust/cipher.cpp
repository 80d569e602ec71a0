#include "trust/cipher.hpp"

#include <endian.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <cassert>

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
  const auto context = own(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  require(EVP_EncryptInit_ex2(context.get(), EVP_aes_256_ctr(),
                              reinterpret_cast<const unsigned char*>(key.data()),
                              reinterpret_cast<const unsigned char*>(counter.data()), nullptr) == 1);
  for (std::size_t done = 0; done < in.size(); done += most_at_once) {
    int written = 0;
    require(EVP_EncryptUpdate(context.get(), reinterpret_cast<unsigned char*>(&out[done]), &written,
                              reinterpret_cast<const unsigned char*>(&in[done]),
                              static_cast<int>(std::min(most_at_once, in.size() - done))) == 1);
  }
}

}  // namespace fedring::trust
