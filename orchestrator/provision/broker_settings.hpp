// What Mosquitto is told: its settings, and who may use which topics.
#pragma once

#include <filesystem>
#include <set>

#include "job/address.hpp"
#include "job/principal.hpp"

namespace fedring::orchestrator {

inline constexpr const char* settings_file = "mosquitto.conf";
inline constexpr const char* acl_file = "acl";
inline constexpr const char* pid_file = "mosquitto.pid";

/// Where a broker listens so that it can be dialled at that address.
job::Address listening_address(const job::Broker& broker);

/// An empty host is every interface. With the broker's `kit`, it takes only TLS and keeps to the ACL there.
std::string broker_settings(const job::Address& listen, const std::optional<std::filesystem::path>& kit);

bool has_listener(const std::string& settings);

/// A kit's settings with all that a user has changed in them, and with the kit's files where the kit is now.
std::string settings_for_kit_at(const std::filesystem::path& kit, const std::string& text);

/// Whoever is not among `holders` may use no topic.
std::string broker_acl(const job::Job& job, const std::set<job::Principal>& holders);

}  // namespace fedring::orchestrator
