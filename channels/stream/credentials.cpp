#include "channels/stream/credentials.hpp"

#include <openssl/ssl.h>
#include <unistd.h>

#include "diagnostics/error.hpp"
#include "diagnostics/log.hpp"

namespace fedring::channels {
namespace {

using trust::require;

constexpr Duration look_period = std::chrono::milliseconds(200);

// The wheel's OpenSSL looks where Debian keeps the system's CAs, and may be running on another distribution.
void trust_system_authorities(SSL_CTX* context) {
  require(SSL_CTX_set_default_verify_paths(context) == 1);
  if (std::getenv(X509_get_default_cert_file_env()) != nullptr ||
      ::access(X509_get_default_cert_file(), R_OK) == 0)
    return;
  for (const char* file :
       {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (::access(file, R_OK) == 0) return require(SSL_CTX_load_verify_file(context, file) == 1);
  }
}

}  // namespace

Credentials::Credentials(const std::optional<trust::Kit>& kit, std::vector<trust::Certificate> authorities)
    : first_kit_(kit), authorities_(std::move(authorities)), current_(make(kit)) {}

// No session is resumed, so each connection is checked against the newest revocations.
Credentials::Current Credentials::make(const std::optional<trust::Kit>& kit) const {
  Current made{trust::own(SSL_CTX_new(TLS_method()), SSL_CTX_free)};
  SSL_CTX* const context = made.context.get();
  require(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
          SSL_CTX_set_num_tickets(context, 0) == 1 &&
          SSL_CTX_set_ciphersuites(
              context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256") == 1);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  if (kit) {
    require(SSL_CTX_use_certificate(context, kit->certificate.get()) == 1 &&
            SSL_CTX_use_PrivateKey(context, kit->key.get()) == 1);
  }
  if (!authorities_.empty()) {
    trust::fill_store(*SSL_CTX_get_cert_store(context), authorities_, nullptr);
  } else if (kit) {
    made.revocations = kit->revocations;
    trust::fill_store(*SSL_CTX_get_cert_store(context), kit->authorities, kit->revocations);
  } else {
    trust_system_authorities(context);
  }
  return made;
}

Credentials::Current Credentials::current() {
  const std::scoped_lock lock(mutex_);
  if (first_kit_ && steady_time() >= next_look_) reload();
  return current_;
}

std::set<job::Principal> Credentials::revoked_holders() {
  current();
  const std::scoped_lock lock(mutex_);
  return revoked_holders_;
}

// Files that are being copied in may not fit each other yet, so they are read again until they do.
void Credentials::reload() {
  const std::filesystem::path& folder = first_kit_.value().folder;
  next_look_ = steady_time() + look_period;
  const std::string stamp = trust::Kit::stamp_of(folder);
  if (stamp == in_use_) return;
  try {
    const trust::Kit kit = trust::Kit::load(folder);
    if (kit.holder != first_kit_.value().holder)
      throw InputError(folder.string() + ": it is now for " + kit.holder.text());
    current_ = make(kit);
    revoked_holders_ = kit.revoked_holders;
    if (!std::exchange(in_use_, stamp).empty())
      log::info("the kit in {} has changed, and is in use", folder.string());
  } catch (const std::runtime_error& error) {
    if (std::exchange(warned_of_, stamp) != stamp)
      log::warning("going on with the kit as it was: {}", error.what());
  }
}

}  // namespace fedring::channels
