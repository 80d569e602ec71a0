// A private Mosquitto on loopback, which keeps nothing on disk.
#pragma once

#include <optional>

#include "job/address.hpp"
#include "orchestrator/run/child.hpp"

namespace fedring::orchestrator {

/// A loopback address that nothing listens on at the moment.
job::Address free_loopback_address();

class LocalBroker {
 public:
  /// Blocks until the broker listens, on `address` or else on a free port. Its settings and log go into
  /// `folder`. With a `kit`, the broker has TLS and an ACL.
  explicit LocalBroker(const std::filesystem::path& folder, const std::optional<job::Address>& address = {},
                       const std::optional<std::filesystem::path>& kit = {});

  [[nodiscard]] const job::Address& address() const { return address_; }
  Child& process() { return process_.value(); }

 private:
  bool start(const std::filesystem::path& folder, const std::string& settings);

  job::Address address_;
  std::optional<Child> process_;
};

}  // namespace fedring::orchestrator
