// Mosquitto as a program: where it is, and `fedring broker`.
#pragma once

#include <filesystem>
#include <string>

namespace fedring::orchestrator {

/// The one beside this program, as in the wheel, or else the system's.
std::string mosquitto_program();
/// Follows the error of a Mosquitto that cannot be started.
inline constexpr const char* how_to_get_mosquitto =
    "install fedring's wheel, which has one, or Mosquitto (on Debian: sudo apt-get install mosquitto)";

/// Replaces this process with the broker of the kit in that folder, wherever the kit was made. Throws
/// InputError.
[[noreturn]] void become_broker(const std::filesystem::path& folder);

/// Has the broker read its ACL, certificate and revocations again, if it runs on this machine from that kit.
/// Says whether it does.
bool reload_broker(const std::filesystem::path& kit);

}  // namespace fedring::orchestrator
