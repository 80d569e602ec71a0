// Whom a certificate speaks for.
#pragma once

#include <filesystem>

#include "job/job.hpp"

namespace fedring::job {

struct Principal {
  enum class Kind : std::uint8_t { broker, aggregator, site, viewer, job_operator };

  std::string federation;  ///< Unless the job names a federation, this is the job's name.
  Kind kind = Kind::site;
  std::string realm;  ///< A site's, or a middle aggregator's.

  /// The principal that speaks for a trainer or a middle aggregator.
  static Principal of(const Job& job, const TrainerId& id);
  /// All principals that have a part in the job.
  static std::vector<Principal> all_in(const Job& job);
  static std::optional<Principal> parse(std::string_view name);

  /// Such as "clinics:site:eu:de". This is the certificate's common name, and the user name at the broker.
  [[nodiscard]] std::string name() const;
  /// Where this principal's kit is among the job's kits, such as "sites/eu:de".
  [[nodiscard]] std::filesystem::path folder() const;
  /// The principal in words, for errors and log lines.
  [[nodiscard]] std::string text() const;
  /// Whether this principal accepts tensor connections from `caller`.
  [[nodiscard]] bool receives(const Principal& caller) const;

  auto operator<=>(const Principal&) const = default;
};

}  // namespace fedring::job
