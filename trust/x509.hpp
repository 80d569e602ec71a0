// OpenSSL's keys and certificates as shared values, and what fedring reads from them. Any thread may call
// these.
#pragma once

#include <openssl/types.h>

#include <ctime>
#include <memory>
#include <span>

#include "job/principal.hpp"

namespace fedring::trust {

using Key = std::shared_ptr<EVP_PKEY>;
using Certificate = std::shared_ptr<X509>;
using Revocations = std::shared_ptr<X509_CRL>;

/// Throws RunError with OpenSSL's own message unless `succeeded`. It is for calls that no input should make
/// fail.
void require(bool succeeded);

/// Takes ownership of an object that OpenSSL has just made.
template <class Object>
std::shared_ptr<Object> own(Object* object, void (*free)(Object*)) {
  require(object != nullptr);
  return {object, free};
}

/// Makes a key on the curve P-256.
Key make_key();
Key public_key_of(const Certificate& certificate);
bool is_same_key(const Key& one, const Key& other);

std::string common_name(const X509& certificate);
std::optional<job::Principal> holder_of(const X509& certificate);
/// The host names and addresses that the certificate is valid for.
std::vector<std::string> hosts_of(const X509& certificate);
bool covers(X509& certificate, const std::string& host);
std::time_t expiry_of(const X509& certificate);
/// "2027-01-31 12:00 UTC"
std::string date_text(std::time_t time);

bool is_listed(X509& certificate, const Revocations& revocations);
/// Makes `store` trust the authorities. If there are `revocations`, it refuses the certificates that they
/// list.
void fill_store(X509_STORE& store, std::span<const Certificate> authorities, const Revocations& revocations);
/// What one of OpenSSL's verification errors says of the certificate, worded to follow "its certificate".
std::string objection(int error, const X509& certificate);
/// Verifies the certificate, and words the error in the same way. Empty if the certificate is valid now.
std::optional<std::string> objection(const Certificate& certificate, std::span<const Certificate> authorities,
                                     const Revocations& revocations);

}  // namespace fedring::trust
