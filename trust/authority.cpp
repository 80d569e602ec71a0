#include "trust/authority.hpp"

#include <fmt/format.h>
#include <openssl/x509v3.h>

#include <ranges>

#include "diagnostics/wording.hpp"
#include "trust/versioned_json.hpp"

namespace fedring::trust {
namespace {

namespace fs = std::filesystem;
using Extensions = std::vector<std::pair<int, std::string>>;
using Kind = job::Principal::Kind;

constexpr int ledger_version = 1;
constexpr const char* own_key_file = "key.pem";
constexpr std::time_t hour = 3600;
constexpr std::time_t clock_slack = hour;  // A new certificate must not be from the future by a site's clock.
constexpr std::time_t authority_lifetime = hour * 24 * 365 * 20;

std::time_t now() { return std::time(nullptr); }

tensor::File lock(const fs::path& folder) {
  tensor::make_folder(folder);
  tensor::File file(folder, tensor::File::Mode::read);
  if (!file.try_lock()) throw InputError(folder.string() + ": another fedring provision is using it");
  return file;
}

std::shared_ptr<ASN1_TIME> asn1(std::time_t time) {
  return own(ASN1_TIME_set(nullptr, time), ASN1_TIME_free);
}

/// Some keys, such as Ed25519's, take no digest.
const EVP_MD* digest_for(const Key& key) {
  int usual = NID_undef;
  return EVP_PKEY_get_default_digest_nid(key.get(), &usual) > 0 && usual == NID_undef ? nullptr
                                                                                      : EVP_sha256();
}

struct CertificateSpec {
  std::string name;
  Key key;
  std::time_t expiry = 0;
  Extensions extensions;
};

/// If `issuer` is null, the certificate is self-signed.
Certificate sign(const CertificateSpec& spec, X509* issuer, const Key& signer) {
  constexpr int serial_bits = 127;
  Certificate certificate = own(X509_new(), X509_free);
  X509* const made = certificate.get();
  if (issuer == nullptr) issuer = made;
  const auto serial = own(BN_new(), BN_free);
  require(X509_set_version(made, X509_VERSION_3) == 1 &&
          BN_rand(serial.get(), serial_bits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
          BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(made)) != nullptr &&
          X509_set_subject_name(made, subject_named(spec.name).get()) == 1 &&
          X509_set_issuer_name(made, X509_get_subject_name(issuer)) == 1 &&
          X509_set1_notBefore(made, asn1(now() - clock_slack).get()) == 1 &&
          X509_set1_notAfter(made, asn1(spec.expiry).get()) == 1 &&
          X509_set_pubkey(made, spec.key.get()) == 1);
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, made, nullptr, nullptr, 0);
  for (const auto& [kind, value] : spec.extensions) {
    const auto extension =
        own(X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()), X509_EXTENSION_free);
    require(X509_add_ext(made, extension.get(), -1) == 1);
  }
  require(X509_sign(made, signer.get(), digest_for(signer)) > 0);
  return certificate;
}

Extensions extensions_for(Kind kind, const std::vector<std::string>& hosts) {
  Extensions extensions{
      {NID_basic_constraints, "critical,CA:FALSE"},
      {NID_key_usage, "critical,digitalSignature"},
      {NID_ext_key_usage, kind == Kind::broker                                 ? "serverAuth"
                          : kind == Kind::viewer || kind == Kind::job_operator ? "clientAuth"
                                                                               : "serverAuth,clientAuth"},
      {NID_subject_key_identifier, "hash"},
      {NID_authority_key_identifier, "keyid,issuer"}};
  std::vector<std::string> names;
  names.reserve(hosts.size());
  for (const std::string& host : hosts) names.push_back((job::is_ip_address(host) ? "IP:" : "DNS:") + host);
  if (!names.empty()) extensions.emplace_back(NID_subject_alt_name, fmt::format("{}", fmt::join(names, ",")));
  return extensions;
}

}  // namespace

Authority::Authority(fs::path folder, std::string federation, const std::optional<Existing>& existing)
    : folder_(std::move(folder)),
      federation_(std::move(federation)),
      lock_(lock(folder_)),
      listed_(now() - clock_slack) {
  if (exists(folder_ / ledger_file)) load();
  if (existing) {
    adopt(*existing);
  } else if (chain_.empty()) {
    create_ca();
  } else if (key_ = read_key(folder_ / key_file_, true); !is_same_key(key_, public_key_of(chain_.front()))) {
    throw InputError(fmt::format("{}: it is not the key of the job's CA", (folder_ / key_file_).string()));
  }
}

void Authority::load() {
  const auto certificates = [](const nlohmann::json& text) {
    std::vector<Certificate> all = certificates_in(text);
    if (all.empty()) throw InputError("a certificate in it is damaged; restore it from a copy");
    return all;
  };
  read_versioned(folder_ / ledger_file, ledger_version, [&](const nlohmann::json& ledger) {
    if (const std::string found = ledger.at("job"); found != federation_)
      throw InputError(fmt::format("it belongs to federation {}; give {} another --out", quote(found),
                                   quote(federation_)));
    key_file_ = ledger.at("key").get<std::string>();
    chain_ = certificates(ledger.at("chain"));
    listed_ = ledger.at("listed");
    ledger.at("awaited").get_to(awaited);
    broker = job::parse_broker_url(ledger.at("broker").get<std::string>());
    for (const nlohmann::json& each : ledger.at("issued")) {
      Entry& entry = issued_.emplace_back(Entry{certificates(each.at("certificate")).front()});
      if (!holder_of(*entry.certificate)) throw InputError("a certificate in it is not fedring's");
      if (each.contains("revoked")) entry.revoked = each.at("revoked");
    }
  });
}

void Authority::adopt(const Existing& existing) {
  const auto refuse = [&](const std::string& cause) {
    throw InputError(fmt::format("{}: {}", existing.certificates.string(), cause));
  };
  const std::vector<Certificate> chain = read_certificates(existing.certificates);
  X509* const own_certificate = chain.front().get();
  if (!chain_.empty() && X509_cmp(own_certificate, chain_.front().get()) != 0)
    refuse("the job has another CA already; to change it, provision every kit afresh with another --out");
  if (X509_check_ca(own_certificate) == 0 || (X509_get_key_usage(own_certificate) & KU_CRL_SIGN) == 0)
    refuse("its first certificate must be of a CA that may sign certificates and revocation lists");
  if (const auto cause = objection(chain.front(), chain, nullptr))
    refuse(fmt::format("the CA's certificate {}; the file must have all CAs up to the root", *cause));
  key_ = read_key(existing.key, true);
  if (!is_same_key(key_, public_key_of(chain.front())))
    refuse(fmt::format("its first certificate is not that of {}", existing.key.string()));
  chain_ = chain;
  key_file_ = absolute(existing.key);
}

void Authority::create_ca() {
  key_file_ = own_key_file;
  key_ = make_key();
  const Extensions extensions{{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                              {NID_key_usage, "critical,keyCertSign,cRLSign"},
                              {NID_subject_key_identifier, "hash"}};
  chain_ = {
      sign({"fedring CA of " + federation_, key_, now() + authority_lifetime, extensions}, nullptr, key_)};
}

std::set<job::Principal> Authority::holders() const {
  std::set<job::Principal> all;
  for (const Entry& entry : issued_) all.insert(holder_of(*entry.certificate).value());
  return all;
}

const Authority::Entry* Authority::newest(const job::Principal& holder) const {
  const std::string name = holder.name();
  for (const Entry& entry : issued_ | std::views::reverse) {
    if (common_name(*entry.certificate) == name) return &entry;
  }
  return nullptr;
}

Certificate Authority::issue(const job::Principal& holder, const Key& key,
                             const std::vector<std::string>& hosts, job::Duration lifetime) {
  for (const Entry& entry : issued_) {
    if (!is_same_key(key, public_key_of(entry.certificate))) continue;
    const job::Principal owner = holder_of(*entry.certificate).value();
    if (!entry.revoked && owner == holder) continue;
    throw InputError(fmt::format("that key {}; {} needs a new one",
                                 entry.revoked ? "has been revoked" : "belongs to " + owner.text(),
                                 holder.text()));
  }
  awaited.erase(holder.name());
  const std::time_t expiry =
      std::min(now() + std::chrono::ceil<std::chrono::seconds>(lifetime).count(), expiry_of(*chain_.front()));
  const CertificateSpec spec{holder.name(), key, expiry, extensions_for(holder.kind, hosts)};
  return issued_.emplace_back(Entry{sign(spec, chain_.front().get(), key_)}).certificate;
}

void Authority::revoke(const job::Principal& holder) {
  for (Entry& entry : issued_) {
    if (!entry.revoked && holder_of(*entry.certificate) == holder) entry.revoked = now() - clock_slack;
  }
  listed_ = std::max(listed_ + 1, now() - clock_slack);
  revocations_.reset();
}

// The list is valid for as long as the CA, since a list that expired would stop every site.
const Revocations& Authority::revocations() {
  if (revocations_) return revocations_;
  revocations_ = own(X509_CRL_new(), X509_CRL_free);
  X509_CRL* const list = revocations_.get();
  require(X509_CRL_set_version(list, X509_CRL_VERSION_2) == 1 &&
          X509_CRL_set_issuer_name(list, X509_get_subject_name(chain_.front().get())) == 1 &&
          X509_CRL_set1_lastUpdate(list, asn1(listed_).get()) == 1 &&
          X509_CRL_set1_nextUpdate(list, X509_get0_notAfter(chain_.front().get())) == 1);
  for (const Entry& entry : issued_) {
    if (!entry.revoked) continue;
    X509_REVOKED* const line = X509_REVOKED_new();
    require(line != nullptr && X509_CRL_add0_revoked(list, line) == 1 &&
            X509_REVOKED_set_serialNumber(line, X509_get_serialNumber(entry.certificate.get())) == 1 &&
            X509_REVOKED_set_revocationDate(line, asn1(*entry.revoked).get()) == 1);
  }
  require(X509_CRL_sort(list) == 1 && X509_CRL_sign(list, key_.get(), digest_for(key_)) > 0);
  return revocations_;
}

void Authority::save() const {
  if (key_file_ == own_key_file && !exists(folder_ / ledger_file)) write_key(folder_ / key_file_, key_);
  nlohmann::json issued = nlohmann::json::array();
  for (const Entry& entry : issued_) {
    nlohmann::json& line = issued.emplace_back(nlohmann::json{
        {"holder", common_name(*entry.certificate)}, {"certificate", to_pem({&entry.certificate, 1})}});
    if (entry.revoked) line["revoked"] = *entry.revoked;
  }
  write_versioned(folder_ / ledger_file, ledger_version,
                  {{"job", federation_},
                   {"key", key_file_.string()},
                   {"chain", to_pem(chain_)},
                   {"broker", broker.value().url()},
                   {"listed", listed_},
                   {"awaited", awaited},
                   {"issued", issued}});
}

}  // namespace fedring::trust
