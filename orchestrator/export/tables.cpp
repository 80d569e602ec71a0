#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/export/checkpoint.hpp"
#include "orchestrator/export/export.hpp"
#include "table/export.hpp"
#include "table/folders.hpp"

namespace fedring::orchestrator {

void export_tables(const Export& request) {
  const bool local = !request.site.empty();
  const std::filesystem::path folder =
      local ? table::site_folder(request.out, request.site) : table::checkpoint_folder(request.out);
  const std::uint64_t round = local ? UINT64_MAX : Checkpoint::in(request.out).round;
  const table::Snapshot snapshot(folder, round);
  if (!snapshot.label())
    throw InputError(fmt::format("{}: no rows are saved there{}", folder.string(),
                                 local ? "" : "; local tables take --site"));
  if (!local && snapshot.round() != round)
    throw InputError(fmt::format("{}: the checkpoint is damaged: the rows of round {} are missing",
                                 folder.string(), round));
  if (std::filesystem::exists(request.destination) && !request.replace)
    throw InputError(fmt::format("{}: it exists already; name another file, or pass --force",
                                 request.destination.string()));

  for (const auto& [name, rows] : table::export_tables(snapshot, request.destination, local, request.slots))
    fmt::print("{}: {} after round {}\n", printable(name), counted(rows, "row"), snapshot.round());
}

}  // namespace fedring::orchestrator
