#include "trust/x509.hpp"

#include <arpa/inet.h>
#include <fmt/chrono.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <array>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"

namespace fedring::trust {
namespace {

std::string text_of(const ASN1_STRING* string) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(string)),
          static_cast<std::size_t>(ASN1_STRING_length(string))};
}

std::time_t time_of(const ASN1_TIME* time) {
  std::tm parts{};
  return ASN1_TIME_to_tm(time, &parts) == 1 ? ::timegm(&parts) : 0;
}

}  // namespace

void require(bool succeeded) {
  if (succeeded) return;
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  throw RunError(fmt::format("OpenSSL failed: {}", reason != nullptr ? reason : "it does not say why"));
}

Key make_key() { return own(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free); }

Key public_key_of(const Certificate& certificate) {
  return own(X509_get_pubkey(certificate.get()), EVP_PKEY_free);
}

bool is_same_key(const Key& one, const Key& other) { return EVP_PKEY_eq(one.get(), other.get()) == 1; }

std::string common_name(const X509& certificate) {
  const X509_NAME* subject = X509_get_subject_name(&certificate);
  const int place = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  return place < 0 ? "" : text_of(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, place)));
}

std::optional<job::Principal> holder_of(const X509& certificate) {
  return job::Principal::parse(common_name(certificate));
}

std::vector<std::string> hosts_of(const X509& certificate) {
  const std::shared_ptr<GENERAL_NAMES> names(
      static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free);
  std::vector<std::string> hosts;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(names.get(), i);
    if (name.type == GEN_DNS) hosts.push_back(text_of(name.d.dNSName));
    const std::string bytes = name.type == GEN_IPADD ? text_of(name.d.iPAddress) : "";
    if (bytes.size() != sizeof(in_addr) && bytes.size() != sizeof(in6_addr)) continue;
    std::array<char, INET6_ADDRSTRLEN> text{};
    ::inet_ntop(bytes.size() == sizeof(in_addr) ? AF_INET : AF_INET6, bytes.data(), text.data(), text.size());
    hosts.emplace_back(text.data());
  }
  return hosts;
}

bool covers(X509& certificate, const std::string& host) {
  return (job::is_ip_address(host) ? X509_check_ip_asc(&certificate, host.c_str(), 0)
                                   : X509_check_host(&certificate, host.c_str(), host.size(),
                                                     X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, nullptr)) == 1;
}

std::time_t expiry_of(const X509& certificate) { return time_of(X509_get0_notAfter(&certificate)); }

std::string date_text(std::time_t time) { return fmt::format("{:%Y-%m-%d %H:%M} UTC", fmt::gmtime(time)); }

bool is_listed(X509& certificate, const Revocations& revocations) {
  return X509_CRL_get0_by_cert(revocations.get(), nullptr, &certificate) == 1;
}

void fill_store(X509_STORE& store, std::span<const Certificate> authorities, const Revocations& revocations) {
  for (const Certificate& authority : authorities) require(X509_STORE_add_cert(&store, authority.get()) == 1);
  if (!revocations) return;
  require(X509_STORE_add_crl(&store, revocations.get()) == 1);
  X509_STORE_set_flags(&store, X509_V_FLAG_CRL_CHECK);
}

std::string objection(int error, const X509& certificate) {
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "expired on " + date_text(expiry_of(certificate));
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return fmt::format("is not valid before {}, so a clock is wrong",
                         date_text(time_of(X509_get0_notBefore(&certificate))));
    case X509_V_ERR_CERT_REVOKED:
      return "has been revoked";
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return "is for another host: " + printable(listing(hosts_of(certificate)));
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_CRL:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
      return "is from another CA";
    default:
      return fmt::format("cannot be trusted: {}", X509_verify_cert_error_string(error));
  }
}

std::optional<std::string> objection(const Certificate& certificate, std::span<const Certificate> authorities,
                                     const Revocations& revocations) {
  const auto store = own(X509_STORE_new(), X509_STORE_free);
  fill_store(*store, authorities, revocations);
  const auto check = own(X509_STORE_CTX_new(), X509_STORE_CTX_free);
  require(X509_STORE_CTX_init(check.get(), store.get(), certificate.get(), nullptr) == 1);
  if (X509_verify_cert(check.get()) == 1) return std::nullopt;
  ERR_clear_error();
  const X509* culprit = X509_STORE_CTX_get_current_cert(check.get());
  return objection(X509_STORE_CTX_get_error(check.get()),
                   *(culprit != nullptr ? culprit : certificate.get()));
}

}  // namespace fedring::trust
