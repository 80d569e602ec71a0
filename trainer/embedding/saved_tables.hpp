// The embedding tables in a job's output folder, as another program finds them: the shared tables of the
// hub's newest checkpoint, or a site's local tables. The job may be running. Calls block, and throw
// InputError.
#pragma once

#include "table/archive.hpp"

namespace fedring::trainer {

struct SavedTables {
  /// `site` is empty for the hub. Returns nothing if no rows have been saved yet.
  static std::optional<SavedTables> find(const std::filesystem::path& out, const std::string& site);
  /// Like `find`, and throws if no rows have been saved.
  static SavedTables open(const std::filesystem::path& out, const std::string& site);

  table::Snapshot snapshot;
  bool local = false;
  // These two are empty for a site's folder that has no description, and no checkpoint beside it.
  std::string job;
  table::Schema schema;
};

/// Leaves what a site's rows do not say of themselves in their folder. The hub has that in its checkpoint.
void describe_site(const std::filesystem::path& folder, const job::Job& job, const job::Tensors& tensors);

/// Throws if `out` has an import for a site that the job does not have, which nobody would read.
void require_sites_of_imports(const std::filesystem::path& out, const job::Job& job);

/// Where an import goes. Throws if the job, or that site, has begun.
std::filesystem::path folder_to_import_into(const std::filesystem::path& out, const std::string& site);

}  // namespace fedring::trainer
