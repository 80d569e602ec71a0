#include "orchestrator/export.hpp"

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "table/export.hpp"
#include "table/folders.hpp"

namespace fedring::orchestrator {
namespace {

/// The last round of the checkpoint. Later rounds may already have files of rows, which do not count yet.
std::uint64_t checkpointed_round(const std::filesystem::path& out) {
  const std::filesystem::path path = out / "checkpoint" / "manifest.json";
  std::ifstream file(path);
  if (!file)
    throw InputError(fmt::format("{}: it has no checkpoint; name the job's --out folder", out.string()));
  try {
    return nlohmann::json::parse(file).at("progress").at("finished").get<std::uint64_t>();
  } catch (const nlohmann::json::exception&) {
    throw InputError(fmt::format("{}: the checkpoint is damaged", path.string()));
  }
}

}  // namespace

void export_tables(const Export& request) {
  const bool local = !request.site.empty();
  const std::filesystem::path folder =
      local ? table::site_folder(request.out, request.site) : table::checkpoint_folder(request.out);
  const std::uint64_t round = local ? UINT64_MAX : checkpointed_round(request.out);
  const table::Snapshot snapshot(folder, round);
  if (!snapshot.label())
    throw InputError(fmt::format("{}: no rows are saved there{}", folder.string(),
                                 local ? "" : "; local tables take --site"));
  if (!local && snapshot.round() != round)
    throw InputError(fmt::format("{}: the checkpoint is damaged: the rows of round {} are missing",
                                 folder.string(), round));
  if (std::filesystem::exists(request.file) && !request.replace)
    throw InputError(
        fmt::format("{}: it exists already; name another file, or pass --force", request.file.string()));

  for (const auto& [name, rows] : table::export_tables(snapshot, request.file, local, request.slots))
    fmt::print("{}: {} after round {}\n", printable(name), counted(rows, "row"), snapshot.round());
}

}  // namespace fedring::orchestrator
