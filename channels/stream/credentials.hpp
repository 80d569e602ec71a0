// What a process shows in a TLS handshake, and which CAs it trusts. Any thread may use a Credentials.
#pragma once

#include <mutex>

#include "channels/runtime/loop.hpp"
#include "trust/kit.hpp"

namespace fedring::channels {

class Credentials {
 public:
  struct Current {
    std::shared_ptr<SSL_CTX> context;
    trust::Revocations revocations;  ///< Null unless the kit's CA is the trusted one.
  };

  /// Trusts `authorities` if there are any, or else the kit's CA, or else the system's CAs.
  explicit Credentials(const std::optional<trust::Kit>& kit,
                       std::vector<trust::Certificate> authorities = {});

  /// Reloads the kit when its files change, so a renewal or a revocation needs no restart.
  Current current();
  std::set<job::Principal> revoked_holders();

 private:
  [[nodiscard]] Current make(const std::optional<trust::Kit>& kit) const;
  void reload();

  const std::optional<trust::Kit> first_kit_;
  const std::vector<trust::Certificate> authorities_;
  std::mutex mutex_;
  Current current_;
  std::set<job::Principal> revoked_holders_;
  std::string in_use_;     // The `Kit::stamp_of` of the files in use.
  std::string warned_of_;  // The stamp of the last files that could not be loaded.
  Duration next_look_{};
};

}  // namespace fedring::channels
