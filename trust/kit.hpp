// A kit: the folder with which one site, aggregator, broker, viewer or operator takes part in a job.
#pragma once

#include <filesystem>
#include <set>

#include "trust/x509.hpp"

namespace fedring::trust {

struct Kit {
  static constexpr const char* description_file = "kit.json";
  static constexpr const char* authorities_file = "ca.pem";
  static constexpr const char* revocations_file = "revoked.pem";
  static constexpr const char* certificate_file = "cert.pem";
  static constexpr const char* key_file = "key.pem";
  static constexpr const char* pins_file = "pins.txt";  ///< Only if its site has written one.

  /// Reads a kit, and checks that its files fit each other. Throws InputError.
  static Kit load(const std::filesystem::path& folder);
  /// A text that changes whenever one of the kit's PEM files does.
  static std::string stamp_of(const std::filesystem::path& folder);
  /// Writes the kit's `description_file`.
  static void describe(const std::filesystem::path& folder, const job::Broker& broker);

  /// Throws InputError if the kit's certificate has expired, is revoked or is not from the kit's CA.
  void require_valid() const;

  std::filesystem::path folder;
  job::Principal holder;
  job::Broker broker;
  std::vector<Certificate> authorities;
  Revocations revocations;
  std::set<job::Principal> revoked_holders;
  Certificate certificate;
  Key key;
};

}  // namespace fedring::trust
