// How a process reaches the others of its job and proves who it is, as its user says. These settings differ
// from site to site, so they are no part of the job file.
#pragma once

#include <string>

#include "job/address.hpp"

namespace fedring::job {

/// Each member has a flag and an environment variable. Empty means not given.
struct Access {
  std::string broker;
  std::string kit;
  std::string proxy;
  std::string broker_ca;
  bool insecure = false;

  /// A copy with the environment's values for what is not given. Throws InputError.
  [[nodiscard]] Access or_environment() const;
};

/// `flag`, or the environment variable if the flag is empty.
std::string flag_or_environment(const std::string& flag, const char* variable);

/// `broker`, with FEDRING_BROKER_USER and FEDRING_BROKER_PASSWORD for what its URL leaves out.
Broker with_login(Broker broker);

/// Whether no_proxy or NO_PROXY lists the host, or a domain that it is in.
bool is_exempt_from_proxy(const std::string& host);

}  // namespace fedring::job
