// The JSON files of kits and of the authority. This header brings in json.hpp, so no other header includes
// it.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "diagnostics/error.hpp"
#include "trust/pem.hpp"

namespace fedring::trust {

/// Passes the document to `take`. Whatever is wrong with the document becomes an InputError that names the
/// file.
template <class Take>
void read_versioned(const std::filesystem::path& file, int version, Take take) {
  const std::string text = read_text(file);
  try {
    const auto document = nlohmann::json::parse(text);
    if (const int found = document.at("version"); found != version)
      throw InputError(fmt::format("it is of version {}, and this fedring reads version {}", found, version));
    take(document);
  } catch (const nlohmann::json::exception&) {
    throw InputError(file.string() + ": it is damaged; restore it from a copy");
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

inline void write_versioned(const std::filesystem::path& file, int version, nlohmann::json document) {
  document["version"] = version;
  write_text(file, document.dump(2) + '\n');
}

}  // namespace fedring::trust
