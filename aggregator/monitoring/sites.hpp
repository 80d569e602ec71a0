// The sites that get reports of their own, because their kits do not let them read the hub's.
#pragma once

#include <functional>

#include "channels/stream/network.hpp"

namespace fedring::aggregator {

/// Lists the sites. It is called for each report, since sites are added and revoked while a job runs.
using Sites = std::function<std::vector<std::string>()>;

inline std::vector<std::string> sites_with_kits(const job::Job& job, const channels::Network& network) {
  if (!network.holder()) return {};
  const std::set<job::Principal> revoked = network.revoked();
  std::vector<std::string> sites = job.realms();
  std::erase_if(sites,
                [&](const std::string& realm) { return revoked.contains(job::Principal::of(job, {realm})); });
  return sites;
}

}  // namespace fedring::aggregator
