// Saved rows as a safetensors file, for use outside a job.
#pragma once

#include "table/archive.hpp"

namespace fedring::table {

/// Writes NAME.keys and NAME.values for each table that is `local`, or else for each that is not, and with
/// `slots` also NAME.SLOT and NAME.steps. It holds one partition at a time. Returns each table's rows.
std::map<std::string, std::uint64_t> export_tables(const Snapshot& snapshot,
                                                   const std::filesystem::path& file, bool local, bool slots);

}  // namespace fedring::table
