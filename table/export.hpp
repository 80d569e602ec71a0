// Tables as a safetensors file, for use outside a job. Little of a table is in memory at a time.
#pragma once

#include "table/archive.hpp"

namespace fedring::table {

/// Writes NAME.keys and NAME.values for each local table if `local`, and otherwise for each shared table.
/// With `slots` it also writes NAME.SLOT, NAME.steps and NAME.scores. The metadata gives the rules for first
/// values, unless `schema` is empty. Returns the number of rows in each table.
std::map<std::string, std::uint64_t> export_tables(const Snapshot& snapshot, const Schema& schema,
                                                   const std::filesystem::path& file, bool local, bool slots);

/// Imports all tables of such a file into the folder, or throws InputError and imports none. Returns the
/// number of rows in each table.
std::map<std::string, std::uint64_t> import_tables(const std::filesystem::path& file,
                                                   const std::filesystem::path& folder);

}  // namespace fedring::table
