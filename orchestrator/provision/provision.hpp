// `fedring provision`: a job's CA, and a kit for everyone who has a part in it.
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

// These return what they have done, in lines for people. After an InputError nothing has changed.

/// Issues what is asked for and what has never been issued. Other kits are left as they are.
std::vector<std::string> provision(const job::Job& job, const Provisioning& wanted);
/// At a site: a key, and a request to have it signed.
std::vector<std::string> make_request(const job::Job& job, const std::string& holder,
                                      const std::filesystem::path& folder);

}  // namespace fedring::orchestrator
