// A job's certificate authority, and its ledger of all that it has issued and revoked. Nothing needs its
// folder while the job runs. Every failure is an InputError.
#pragma once

#include <filesystem>

#include "tensor/files/file.hpp"
#include "trust/x509.hpp"

namespace fedring::trust {

class Authority {
 public:
  /// A CA that is there already. Its key stays where it is.
  struct Existing {
    std::filesystem::path certificates;  ///< Its own first, and then those above it.
    std::filesystem::path key;
  };

  struct Entry {
    Certificate certificate;
    std::optional<std::time_t> revoked;
  };

  static constexpr const char* ledger_file = "ledger.json";

  /// Opens the one in `folder`, or else founds one. Nobody else can open it meanwhile.
  Authority(std::filesystem::path folder, std::string job, const std::optional<Existing>& existing);

  [[nodiscard]] const std::vector<Certificate>& chain() const { return chain_; }
  /// All who have ever had a certificate.
  [[nodiscard]] std::set<job::Principal> holders() const;
  [[nodiscard]] const std::vector<Entry>& issued() const { return issued_; }
  /// Null if there is none.
  [[nodiscard]] const Entry* newest(const job::Principal& holder) const;

  /// It ends no later than the CA's own.
  Certificate issue(const job::Principal& holder, const Key& key, const std::vector<std::string>& hosts,
                    job::Duration lifetime);
  /// All of its certificates.
  void revoke(const job::Principal& holder);
  [[nodiscard]] const Revocations& revocations();

  /// Where the job's broker is.
  std::optional<job::Broker> broker;
  /// The names of those who are to send a request, so that no key is made for them.
  std::set<std::string> awaited;

  /// Until then, nothing is written down.
  void save() const;

 private:
  void load();
  void adopt(const Existing& existing);
  void found();

  std::filesystem::path folder_;
  std::string job_;
  tensor::File lock_;
  std::filesystem::path key_file_;  // Within the folder, unless it is absolute.
  Key key_;
  std::vector<Certificate> chain_;
  std::vector<Entry> issued_;
  std::time_t listed_ = 0;  // When the revocations last changed, which tells a newer list from an older.
  Revocations revocations_;
};

}  // namespace fedring::trust
