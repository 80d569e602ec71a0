// Whom a certificate speaks for.
#pragma once

#include <filesystem>

#include "job/job.hpp"

namespace fedring::job {

struct Principal {
  enum class Kind : std::uint8_t { broker, aggregator, site, viewer, job_operator };

  std::string job;
  Kind kind = Kind::site;
  std::string realm;  ///< A site's, or a middle aggregator's.

  /// The one that speaks for a trainer or a middle aggregator.
  static Principal of(const std::string& job, const TrainerId& id);
  /// All that have a part in the job.
  static std::vector<Principal> all_in(const Job& job);
  static std::optional<Principal> parse(std::string_view name);

  /// "clinics:site:eu:de", which is its certificate's common name and its user name at the broker.
  [[nodiscard]] std::string name() const;
  /// "sites/eu:de", which is where its kit is among the job's.
  [[nodiscard]] std::filesystem::path folder() const;
  /// For messages.
  [[nodiscard]] std::string text() const;
  /// Whether it takes tensor connections from `caller`.
  [[nodiscard]] bool receives(const Principal& caller) const;

  auto operator<=>(const Principal&) const = default;
};

}  // namespace fedring::job
