// The site's folder that holds the authoritative copy of a ring's local tables. The committer reads and
// writes it. Calls block, and throw InputError if the folder holds another run's tables. Any thread may make
// the calls.
#pragma once

#include <mutex>

#include "roles/trainer/io.hpp"
#include "table/archive.hpp"

namespace fedring::trainer {

class LocalTables {
 public:
  /// Creates the folder.
  LocalTables(std::filesystem::path folder, table::Schema schema);

  /// The same for all processes that see this folder, wherever it is mounted.
  [[nodiscard]] const std::string& identity() const { return identity_; }

  /// Moves away the files of rounds that the job has rewound. Call it before the first read of a round.
  void follow(const roles::KeptCheckpoints& checkpoints) const;
  /// The first few of the wanted partitions, as many as fit `table::delivery_bytes`.
  [[nodiscard]] job::Partitions first_delivery(const roles::trainer::FetchRows& fetch) const;
  /// Puts the local tables' rows for these partitions into the bundle.
  void read(const roles::trainer::FetchRows& fetch, const job::Partitions& partitions,
            table::Bundle& bundle) const;
  /// Moves the local tables' rows out of the bundle, and returns once they would survive a power cut.
  void save(const roles::trainer::GatherRows& gather, table::Bundle& bundle) const;
  void compact(roles::Round saved) const { archive_.compact(saved.value, 0, 1); }

 private:
  [[nodiscard]] table::Snapshot before(const roles::BaseVersion& base_version) const;
  /// Empty once the first rows have been saved.
  [[nodiscard]] table::Imports imports_for(const table::Snapshot& snapshot) const;

  std::filesystem::path folder_;
  table::Schema schema_;
  const table::Forms& forms_ = schema_.forms;
  table::Archive archive_{folder_};
  std::string identity_;
  mutable std::once_flag warned_;
};

}  // namespace fedring::trainer
