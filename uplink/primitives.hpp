// The primitives of secure aggregation, all from OpenSSL: SHA-256, HKDF, X25519, AES-256 in GCM for shares
// and in CTR for masks, and Shamir's sharing modulo the prime 2^521 - 1.
#pragma once

#include "roles/secure/primitives.hpp"

namespace fedring::uplink {

roles::Bytes sha256(std::string_view text);

class OpenSslPrimitives final : public roles::secure::Primitives {
 public:
  using Bytes = roles::Bytes;

  Bytes make_secret() override;
  Bytes hash(const std::string& text) override { return sha256(text); }
  Bytes derive(const Bytes& secret, const std::string& purpose) override;
  Bytes public_key_of(const Bytes& private_key) override;
  std::optional<Bytes> agree(const Bytes& private_key, const Bytes& public_key) override;
  Bytes seal(const Bytes& key, const Bytes& text) override;
  std::optional<Bytes> open(const Bytes& key, const Bytes& sealed) override;
  std::vector<Bytes> split(const Bytes& secret, std::size_t needed, std::size_t count) override;
  std::vector<Bytes> join(const std::map<std::size_t, std::vector<Bytes>>& shares) override;
  roles::secure::Words mask(const roles::secure::MaskKey& key, std::size_t count) override;
};

}  // namespace fedring::uplink
