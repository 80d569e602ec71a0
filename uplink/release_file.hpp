// The file in which a site or the aggregator records which secure sums it has helped to unmask. Each line has
// a version, and the SHA-256 of a subject and of a statement.
//
// All of a site's trainers that have one output folder share the file. They take no lock, which a frozen
// trainer could hold for ever. Each appends its line and then reads the file, and a subject's first line
// stands.
#pragma once

#include <filesystem>

#include "roles/secure/primitives.hpp"

namespace fedring::uplink {

class ReleaseFile final : public roles::secure::Releases {
 public:
  /// The file is made by the first release.
  explicit ReleaseFile(std::filesystem::path path) : path_(std::move(path)) {}

  bool record(const roles::Bytes& subject, const roles::Bytes& statement) override;

 private:
  [[nodiscard]] std::string first_line_like(const std::string& line) const;

  std::filesystem::path path_;
};

}  // namespace fedring::uplink
