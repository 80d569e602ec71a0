// Every stored format has a version, and a release reads all versions up to its own.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <filesystem>

#include "diagnostics/error.hpp"

namespace fedring {

/// Throws InputError if `found` is later than `newest`, or is 0. Versions begin at 1.
inline void require_readable_version(const std::filesystem::path& file, std::uint64_t found,
                                     std::uint64_t newest) {
  if (found == 0)
    throw InputError(fmt::format("{}: it is damaged, since no format has version 0", file.string()));
  if (found <= newest) return;
  throw InputError(
      fmt::format("{}: it has format version {}, and this fedring reads up to {}; upgrade fedring",
                  file.string(), found, newest));
}

}  // namespace fedring
