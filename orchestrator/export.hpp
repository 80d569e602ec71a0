// `fedring export`: a job's embedding tables as one safetensors file.
#pragma once

#include <filesystem>
#include <string>

namespace fedring::orchestrator {

struct Export {
  std::filesystem::path out;
  std::filesystem::path file;
  std::string site;  ///< If set, that site's local tables are exported instead of the checkpoint's tables.
  bool slots = false;
  bool replace = false;
};

/// Writes the file, and prints how many rows each table has. Throws InputError.
void export_tables(const Export& request);

}  // namespace fedring::orchestrator
