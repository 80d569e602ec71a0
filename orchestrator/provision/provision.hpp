// `fedring provision`: makes a job's CA, and a kit for each principal of the job. A principal that has a kit
// is the kit's holder. The hub is the broker and the aggregators.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "job/job.hpp"

namespace fedring::orchestrator {

/// A holder is named by its kit's folder, as in "sites/eu", and a site also by its realm.
struct Provisioning {
  std::filesystem::path out = "kits";
  std::string broker;
  std::vector<std::string> hosts;  ///< "HOST" for the broker and the root aggregator, or "HOLDER=HOST".
  double days = 365;
  std::string ca_certificate;
  std::string ca_key;
  std::vector<std::string> except;
  std::vector<std::pair<std::string, std::string>> sign;  ///< Holders with their requests.
  std::vector<std::string> renew;
  std::vector<std::string> revoke;
};

// Both functions return lines for the user that say what was done. After an InputError nothing has changed.

/// Issues the certificates that `wanted` asks for, and those that have never been issued. Other kits are left
/// as they are.
std::vector<std::string> provision(const job::Job& job, const Provisioning& wanted);
/// For a site that keeps its own key: writes the key, and a request to have it signed.
std::vector<std::string> make_request(const job::Job& job, const std::string& holder,
                                      const std::filesystem::path& folder);

}  // namespace fedring::orchestrator
