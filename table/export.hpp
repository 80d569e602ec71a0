// Saved rows as a safetensors file, for use outside a job.
#pragma once

#include "table/archive.hpp"

namespace fedring::table {

/// Writes NAME.keys and NAME.values for each local table if `local`, and otherwise for each shared table.
/// With `slots` it also writes NAME.SLOT and NAME.steps. Only one partition at a time is in memory. Returns
/// the number of rows in each table.
std::map<std::string, std::uint64_t> export_tables(const Snapshot& snapshot,
                                                   const std::filesystem::path& file, bool local, bool slots);

}  // namespace fedring::table
