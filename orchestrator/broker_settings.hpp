// What Mosquitto is told: its settings, and who may use which topics.
#pragma once

#include <filesystem>
#include <set>

#include "job/principal.hpp"

namespace fedring::orchestrator {

inline constexpr const char* settings_file = "mosquitto.conf";
inline constexpr const char* acl_file = "acl";

/// An empty host is every interface. With the broker's `kit`, it takes only TLS and keeps to the ACL there.
std::string broker_settings(const job::Address& listen, const std::optional<std::filesystem::path>& kit);

/// Whoever is not among `holders` may use no topic.
std::string broker_acl(const job::Job& job, const std::set<job::Principal>& holders);

/// Has the broker read its ACL, certificate and revocations again, if it runs on this machine from that kit's
/// settings. Says whether it does.
bool reload_broker(const std::filesystem::path& kit);

}  // namespace fedring::orchestrator
