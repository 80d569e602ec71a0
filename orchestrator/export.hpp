// `fedring export`: a job's embedding tables as one safetensors file.
#pragma once

#include <filesystem>
#include <string>

namespace fedring::orchestrator {

struct Export {
  std::filesystem::path out;
  std::filesystem::path file;
  std::string site;  ///< For a ring's local tables in place of the checkpoint's.
  bool slots = false;
  bool replace = false;
};

/// Prints each table's rows. Throws InputError.
void export_tables(const Export& request);

}  // namespace fedring::orchestrator
