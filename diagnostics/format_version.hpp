// Every stored format has a version, and a release reads all up to its own.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <filesystem>

#include "diagnostics/error.hpp"

namespace fedring {

/// Throws InputError if a later release has written the file.
inline void require_readable_version(const std::filesystem::path& file, std::uint64_t found,
                                     std::uint64_t newest) {
  if (found <= newest) return;
  throw InputError(
      fmt::format("{}: it has format version {}, and this fedring reads up to {}; upgrade fedring",
                  file.string(), found, newest));
}

}  // namespace fedring
