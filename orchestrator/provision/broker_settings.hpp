// Writes Mosquitto's settings, and its ACL, which says who may use which topics.
#pragma once

#include <filesystem>
#include <set>

#include "job/address.hpp"
#include "job/principal.hpp"

namespace fedring::orchestrator {

inline constexpr const char* settings_file = "mosquitto.conf";
inline constexpr const char* acl_file = "acl";
inline constexpr const char* pid_file = "mosquitto.pid";

/// The address on which a broker must listen to be reachable as `broker`.
job::Address listening_address(const job::Broker& broker);

/// An empty host is every interface. With its `kit`, the broker accepts only TLS and enforces the kit's ACL.
std::string broker_settings(const job::Address& listen, const std::optional<std::filesystem::path>& kit);

bool has_listener(const std::string& settings);

/// Adapts the settings in `text` to the kit's present folder, and keeps whatever a user has changed in them.
std::string settings_for_kit_at(const std::filesystem::path& kit, const std::string& text);

/// Whoever is not among `holders` may use no topic.
std::string broker_acl(const job::Job& job, const std::set<job::Principal>& holders);

}  // namespace fedring::orchestrator
