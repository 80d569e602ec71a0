// What a site may read of a job: the overall figures, and the site's own. Only the hub reads the figures of
// all sites.
//
// Each function gives `publish` the report for each of the `sites`. The function takes every site's figures
// out once and then puts one site's back at a time, so the work does not grow with the square of the sites.
#pragma once

#include <functional>
#include <span>

#include "roles/monitoring/dashboard.hpp"
#include "roles/monitoring/history.hpp"

namespace fedring::roles {

template <class Report>
using PublishToSite = std::function<void(const std::string& site, const Report& report)>;

/// An event about a trainer or a ring goes only to its own site.
void report_to_sites(events::Event event, std::span<const std::string> sites,
                     const PublishToSite<events::Event>& publish);
void report_to_sites(Dashboard dashboard, std::span<const std::string> sites,
                     const PublishToSite<Dashboard>& publish);
void report_to_sites(History history, std::span<const std::string> sites,
                     const PublishToSite<History>& publish);

}  // namespace fedring::roles
