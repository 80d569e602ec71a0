#include "uplink/primitives.hpp"

#include <openssl/bn.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#include "trust/cipher.hpp"
#include "trust/x509.hpp"

namespace fedring::uplink {
namespace {

using roles::Bytes;
using trust::own;
using trust::require;
using BigNumber = std::shared_ptr<BIGNUM>;

constexpr int secret_bytes = 32;
constexpr int share_bytes = 66;
constexpr int tag_bytes = 16;
constexpr std::array<unsigned char, 12> only_nonce{};  // Each key seals one text.
constexpr std::uint64_t nonce_of_words = UINT64_MAX;   // The masks of tensors have their types as nonces.

unsigned char* data_of(Bytes& bytes) { return reinterpret_cast<unsigned char*>(bytes.value.data()); }
const unsigned char* data_of(const Bytes& bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.value.data());
}
int size_of(const Bytes& bytes) { return static_cast<int>(bytes.value.size()); }
Bytes room_for(std::size_t size) { return {std::string(size, '\0')}; }

trust::Key x25519_key(const Bytes& private_key) {
  return own(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, data_of(private_key), private_key.value.size()),
      EVP_PKEY_free);
}

/// The numbers modulo 2^521 - 1.
class Field {
 public:
  static BigNumber of(std::uint64_t value) {
    BigNumber number = own(BN_new(), BN_clear_free);
    require(BN_set_word(number.get(), value) == 1);
    return number;
  }
  static BigNumber of(const Bytes& bytes) {
    return own(BN_bin2bn(data_of(bytes), size_of(bytes), nullptr), BN_clear_free);
  }
  /// Empty if the number is too large.
  static std::optional<Bytes> bytes_of(const BigNumber& number, int size) {
    Bytes bytes = room_for(size);
    return BN_bn2binpad(number.get(), data_of(bytes), size) == size ? std::optional(bytes) : std::nullopt;
  }

  [[nodiscard]] BigNumber random() const {
    BigNumber number = of(0);
    require(BN_priv_rand_range(number.get(), prime_) == 1);
    return number;
  }
  [[nodiscard]] BigNumber plus(const BigNumber& a, const BigNumber& b) const {
    return apply(BN_mod_add, a, b);
  }
  [[nodiscard]] BigNumber minus(const BigNumber& a, const BigNumber& b) const {
    return apply(BN_mod_sub, a, b);
  }
  [[nodiscard]] BigNumber times(const BigNumber& a, const BigNumber& b) const {
    return apply(BN_mod_mul, a, b);
  }
  [[nodiscard]] BigNumber inverse(const BigNumber& a) const {
    return own(BN_mod_inverse(nullptr, a.get(), prime_, context_.get()), BN_clear_free);
  }

 private:
  BigNumber apply(decltype(BN_mod_add)* operation, const BigNumber& a, const BigNumber& b) const {
    BigNumber result = of(0);
    require(operation(result.get(), a.get(), b.get(), prime_, context_.get()) == 1);
    return result;
  }

  const BIGNUM* prime_ = BN_get0_nist_prime_521();
  std::shared_ptr<BN_CTX> context_ = own(BN_CTX_new(), BN_CTX_free);
};

}  // namespace

Bytes sha256(std::string_view text) {
  Bytes digest = room_for(secret_bytes);
  require(EVP_Digest(text.data(), text.size(), data_of(digest), nullptr, EVP_sha256(), nullptr) == 1);
  return digest;
}

Bytes OpenSslPrimitives::make_secret() {
  Bytes secret = room_for(secret_bytes);
  require(RAND_priv_bytes(data_of(secret), secret_bytes) == 1);
  return secret;
}

Bytes OpenSslPrimitives::derive(const Bytes& secret, const std::string& purpose) {
  const auto context = own(EVP_KDF_CTX_new(own(EVP_KDF_fetch(nullptr, "HKDF", nullptr), EVP_KDF_free).get()),
                           EVP_KDF_CTX_free);
  std::string digest = "SHA256";
  Bytes material = secret;
  std::string info = purpose;
  const std::array parameters{
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest.data(), 0),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, data_of(material), material.value.size()),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info.data(), info.size()),
      OSSL_PARAM_construct_end()};
  Bytes key = room_for(secret_bytes);
  require(EVP_KDF_derive(context.get(), data_of(key), secret_bytes, parameters.data()) == 1);
  return key;
}

Bytes OpenSslPrimitives::public_key_of(const Bytes& private_key) {
  Bytes key = room_for(secret_bytes);
  std::size_t size = secret_bytes;
  require(EVP_PKEY_get_raw_public_key(x25519_key(private_key).get(), data_of(key), &size) == 1);
  return key;
}

// OpenSSL refuses the keys that would make the secret 0.
std::optional<Bytes> OpenSslPrimitives::agree(const Bytes& private_key, const Bytes& public_key) {
  if (size_of(public_key) != secret_bytes) return std::nullopt;
  const trust::Key peer =
      own(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, data_of(public_key), secret_bytes),
          EVP_PKEY_free);
  const auto context = own(EVP_PKEY_CTX_new(x25519_key(private_key).get(), nullptr), EVP_PKEY_CTX_free);
  Bytes secret = room_for(secret_bytes);
  std::size_t size = secret_bytes;
  require(EVP_PKEY_derive_init(context.get()) == 1);
  if (EVP_PKEY_derive_set_peer(context.get(), peer.get()) == 1 &&
      EVP_PKEY_derive(context.get(), data_of(secret), &size) == 1)
    return secret;
  ERR_clear_error();
  return std::nullopt;
}

Bytes OpenSslPrimitives::seal(const Bytes& key, const Bytes& text) {
  const auto context = own(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  Bytes sealed = room_for(text.value.size() + tag_bytes);
  int written = 0;
  require(
      EVP_EncryptInit_ex2(context.get(), EVP_aes_256_gcm(), data_of(key), only_nonce.data(), nullptr) == 1 &&
      EVP_EncryptUpdate(context.get(), data_of(sealed), &written, data_of(text), size_of(text)) == 1 &&
      EVP_EncryptFinal_ex(context.get(), data_of(sealed) + size_of(text), &written) == 1 &&
      EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, tag_bytes, data_of(sealed) + size_of(text)) ==
          1);
  return sealed;
}

std::optional<Bytes> OpenSslPrimitives::open(const Bytes& key, const Bytes& sealed) {
  if (size_of(sealed) <= tag_bytes) return std::nullopt;
  const auto context = own(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  Bytes text = room_for(sealed.value.size() - tag_bytes);
  Bytes tag{sealed.value.substr(text.value.size())};
  int written = 0;
  require(EVP_DecryptInit_ex2(context.get(), EVP_aes_256_gcm(), data_of(key), only_nonce.data(), nullptr) ==
              1 &&
          EVP_DecryptUpdate(context.get(), data_of(text), &written, data_of(sealed), size_of(text)) == 1 &&
          EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_TAG, tag_bytes, data_of(tag)) == 1);
  return EVP_DecryptFinal_ex(context.get(), data_of(tag), &written) == 1 ? std::optional(text) : std::nullopt;
}

// The share in place i is a random polynomial's value at i + 1. Its value at 0 is the secret.
std::vector<Bytes> OpenSslPrimitives::split(const Bytes& secret, std::size_t needed, std::size_t count) {
  const Field field;
  std::vector<BigNumber> coefficients;  // The highest first.
  while (coefficients.size() + 1 < needed) coefficients.push_back(field.random());
  coefficients.push_back(Field::of(secret));
  std::vector<Bytes> shares;
  while (shares.size() < count) {
    const BigNumber point = Field::of(shares.size() + 1);
    BigNumber value = Field::of(0);
    for (const BigNumber& coefficient : coefficients)
      value = field.plus(field.times(value, point), coefficient);
    shares.push_back(Field::bytes_of(value, share_bytes).value());
  }
  return shares;
}

// Lagrange's interpolation at 0. Wrong shares give a number of 521 bits, where a secret has 256.
std::vector<Bytes> OpenSslPrimitives::join(const std::map<std::size_t, std::vector<Bytes>>& shares) {
  const Field field;
  std::vector<BigNumber> sums(shares.begin()->second.size(), Field::of(0));
  for (const auto& [place, held] : shares) {
    BigNumber above = Field::of(1);
    BigNumber below = Field::of(1);
    for (const auto& [other, unused] : shares) {
      if (other == place) continue;
      above = field.times(above, Field::of(other + 1));
      below = field.times(below, field.minus(Field::of(other), Field::of(place)));
    }
    const BigNumber weight = field.times(above, field.inverse(below));
    for (std::size_t i = 0; i < sums.size(); ++i)
      sums[i] = field.plus(sums[i], field.times(weight, Field::of(held.at(i))));
  }
  std::vector<Bytes> secrets;
  for (const BigNumber& sum : sums) {
    const std::optional<Bytes> secret = Field::bytes_of(sum, secret_bytes);
    if (!secret) return {};
    secrets.push_back(*secret);
  }
  return secrets;
}

roles::secure::Words OpenSslPrimitives::mask(const roles::secure::MaskKey& key, std::size_t count) {
  roles::secure::Words words(count);
  trust::Cipher{key, nonce_of_words}.keystream(std::as_writable_bytes(std::span(words)), 0);
  return words;
}

}  // namespace fedring::uplink
