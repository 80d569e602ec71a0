// What a process shows in a TLS handshake, and whom it believes. Any thread may use it.
#pragma once

#include <mutex>

#include "channels/runtime/loop.hpp"
#include "trust/kit.hpp"

namespace fedring::channels {

class Credentials {
 public:
  struct Current {
    std::shared_ptr<SSL_CTX> context;
    trust::Revocations revocations;  ///< Null unless the kit's CA is the one that is believed.
  };

  /// It believes `authorities` if there are any, or else the kit's CA, or else the system's.
  explicit Credentials(const std::optional<trust::Kit>& kit,
                       std::vector<trust::Certificate> authorities = {});

  /// It follows the kit's files, so a renewal or a revocation needs no restart.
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
  std::string in_use_;  // These two are stamps of the kit.
  std::string warned_of_;
  Duration next_look_{};
};

}  // namespace fedring::channels
