// A federation's certificate authority (CA). Its *authority ledger* lists all certificates that it has issued
// and revoked. Nothing needs the authority's folder while the job runs. Every failure is an InputError.
#pragma once

#include <filesystem>

#include "tensor/files/file.hpp"
#include "trust/x509.hpp"

namespace fedring::trust {

class Authority {
 public:
  /// A CA that exists already. Its key stays where it is.
  struct Existing {
    std::filesystem::path certificates;  ///< The CA's own first, and then those of the CAs above it.
    std::filesystem::path key;
  };

  struct Entry {
    Certificate certificate;
    std::optional<std::time_t> revoked;
  };

  static constexpr const char* ledger_file = "ledger.json";

  /// Opens the authority in `folder`, or else creates one. The folder is locked while this object lives.
  Authority(std::filesystem::path folder, std::string federation, const std::optional<Existing>& existing);

  [[nodiscard]] const std::vector<Certificate>& chain() const { return chain_; }
  /// All who have ever had a certificate.
  [[nodiscard]] std::set<job::Principal> holders() const;
  [[nodiscard]] const std::vector<Entry>& issued() const { return issued_; }
  /// The certificate that was last issued to `holder`, or null.
  [[nodiscard]] const Entry* newest(const job::Principal& holder) const;

  /// The certificate expires no later than the CA's own.
  Certificate issue(const job::Principal& holder, const Key& key, const std::vector<std::string>& hosts,
                    job::Duration lifetime);
  /// Revokes all of the holder's certificates.
  void revoke(const job::Principal& holder);
  [[nodiscard]] const Revocations& revocations();

  /// Where the job's broker is.
  std::optional<job::Broker> broker;
  /// The names of the holders that are to send a signing request, so that no key is made for them.
  std::set<std::string> awaited;

  /// Nothing is written to the folder until this call.
  void save() const;

 private:
  void load();
  void adopt(const Existing& existing);
  void create_ca();

  std::filesystem::path folder_;
  std::string federation_;
  tensor::File lock_;
  std::filesystem::path key_file_;  // Relative to the folder, unless it is absolute.
  Key key_;
  std::vector<Certificate> chain_;
  std::vector<Entry> issued_;
  std::time_t listed_ = 0;  // When the revocations last changed, which tells a newer list from an older.
  Revocations revocations_;
};

}  // namespace fedring::trust
