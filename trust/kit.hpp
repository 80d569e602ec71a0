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

  /// Its files fit each other. Throws InputError.
  static Kit load(const std::filesystem::path& folder);
  /// Changes when a file of it does.
  static std::string stamp_of(const std::filesystem::path& folder);
  /// Writes the description.
  static void describe(const std::filesystem::path& folder, const job::Broker& broker);

  /// Throws InputError if its certificate has expired, is revoked or is not its CA's.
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
