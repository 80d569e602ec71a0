// What sites compare of their data's columns, for a model that takes its inputs by position. Only hashes
// travel, and the columns' names stay at the site.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fedring::job {

struct Columns {
  std::uint64_t in_order = 0;  ///< A hash of all names, in the order of the model's inputs.
  std::uint64_t sorted = 0;    ///< A hash of all names that does not depend on their order.
  /// Whether the site's job file lists the columns. A site that lists them may have its own names for them.
  bool are_listed = false;
};

/// Why a site with the columns `found` would feed the model something else than the sites with `expected`.
inline std::optional<std::string> difference(const Columns& found, const Columns& expected) {
  if (found.in_order == expected.in_order) return std::nullopt;
  if (found.sorted == expected.sorted) {
    return "its data has the same columns as the other sites' in another order; list them in data.features, "
           "in one order for all sites";
  }
  if (found.are_listed) return std::nullopt;
  return "its data's columns have other names than the other sites'; list them in data.features, in the "
         "order of the model's inputs";
}

}  // namespace fedring::job
