// `fedring export`: what a job has trained, in a form that other programs read. The functions throw
// InputError.
#pragma once

#include <filesystem>
#include <string>

namespace fedring::orchestrator {

struct Export {
  std::filesystem::path out;
  std::filesystem::path destination;
  std::string format = "tables";
  std::string site;  ///< If set, that site's local tables are exported instead of the checkpoint's tables.
  bool slots = false;
  bool replace = false;
  bool follow = false;
};

/// Writes the checkpoint's model as a folder for transformers, or its adapter as a folder for PEFT.
void export_pretrained(const Export& request);

}  // namespace fedring::orchestrator
