// Finds, starts and reloads Mosquitto, for `fedring broker`, `fedring provision` and `fedring run`.
#pragma once

#include <filesystem>
#include <string>

namespace fedring::orchestrator {

/// The Mosquitto beside this executable, as in the wheel, or else the system's.
std::string mosquitto_program();
/// The advice to append to the error if Mosquitto cannot be started.
inline constexpr const char* how_to_get_mosquitto =
    "install fedring's wheel, which has one, or Mosquitto (on Debian: sudo apt-get install mosquitto)";

/// Replaces this process with the broker of the kit in that folder, wherever the kit was made. Throws
/// InputError.
[[noreturn]] void become_broker(const std::filesystem::path& folder);

/// Makes the broker read its ACL, certificate and revocations again, if it runs on this machine from that
/// kit. Returns whether such a broker was signalled.
bool reload_broker(const std::filesystem::path& kit);

}  // namespace fedring::orchestrator
