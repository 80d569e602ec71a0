// The flags for an Access, which all programs share. This header brings in CLI11, so only a main.cpp includes
// it.
#pragma once

#include "diagnostics/command_line.hpp"
#include "job/access.hpp"

namespace fedring::job {

inline void add_access_options(CLI::App& app, Access& access) {
  app.add_option("--broker", access.broker,
                 "mqtt[s]://[USER@]HOST:PORT (default: FEDRING_BROKER, the kit's or the job's)")
      ->type_name("URL");
  app.add_option("--broker-ca", access.broker_ca,
                 "Who vouches for the broker (default: FEDRING_BROKER_CA, the kit's CA or the system's)")
      ->type_name("FILE");
  app.add_option("--proxy", access.proxy,
                 "http://HOST:PORT, for what leaves the site (default: FEDRING_PROXY)")
      ->type_name("URL");
  app.add_flag("--insecure", access.insecure, "Allow plaintext beyond loopback (or FEDRING_INSECURE=1)");
}

inline void add_kit_option(CLI::App& app, Access& access) {
  app.add_option("--kit", access.kit, "Certificates from fedring provision (default: FEDRING_KIT)")
      ->type_name("DIR");
}

inline void add_from_round_option(CLI::App& app, std::optional<std::uint64_t>& round) {
  app.add_option("--from-round", round, "Go back to the checkpoint of this round")
      ->check(CLI::Range(std::int64_t{0}, INT64_MAX, ""))
      ->type_name("N");
}

}  // namespace fedring::job
