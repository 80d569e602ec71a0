// The site's folder, where a ring's local tables are of record. Whoever commits reads and writes it. Calls
// block, and throw InputError if it holds something else. Any thread may make them.
#pragma once

#include <mutex>

#include "roles/trainer/io.hpp"
#include "table/archive.hpp"

namespace fedring::trainer {

class LocalTables {
 public:
  /// Creates the folder.
  LocalTables(std::filesystem::path folder, table::Forms forms);

  /// The same for all processes that see this folder, wherever it is mounted.
  [[nodiscard]] const std::string& identity() const { return identity_; }

  /// Comes before the first read of a round.
  void follow(const roles::KeptCheckpoints& checkpoints) const;
  /// The first few of the partitions, as many as fit a delivery.
  [[nodiscard]] job::Partitions first_delivery(const roles::trainer::FetchRows& fetch) const;
  /// Puts the local tables' rows for these partitions into the bundle.
  void read(const roles::trainer::FetchRows& fetch, const job::Partitions& partitions,
            table::Bundle& bundle) const;
  /// Takes the local tables' rows out of the bundle. It returns once they would survive a power cut.
  void save(const roles::trainer::GatherRows& gather, table::Bundle& bundle) const;
  void compact(roles::Round saved) const { archive_.compact(saved.value, 0, 1); }

 private:
  [[nodiscard]] table::Snapshot before(const roles::BaseVersion& base_version) const;

  std::filesystem::path folder_;
  table::Forms forms_;
  table::Archive archive_{folder_};
  std::string identity_;
  mutable std::once_flag warned_;
};

}  // namespace fedring::trainer
