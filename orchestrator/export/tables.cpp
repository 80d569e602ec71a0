#include "orchestrator/export/tables.hpp"

#include <fmt/core.h>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "orchestrator/python.hpp"
#include "table/export.hpp"
#include "trainer/embedding/saved_tables.hpp"

namespace fedring::orchestrator {

// A URL may have a password, so no message quotes one.
bool is_url(const std::string& place) { return place.find("://") != std::string::npos; }

void export_tables(const Export& request, const std::filesystem::path& programs) {
  if (is_url(request.out)) throw InputError("fedring export: the job's folder comes first, and then the URL");
  if (is_url(request.destination)) {
    if (request.slots)
      throw InputError("fedring export: Redis gets only the values, so --slots needs a file");
    become_module("fedring._redis", "redis",
                  {"export", request.out, request.destination, request.site,
                   request.follow ? "follow" : "once", request.replace ? "force" : "refuse"},
                  programs);
  }
  if (request.follow) throw InputError("fedring export: --follow needs a redis:// destination");
  const auto saved = trainer::SavedTables::open(request.out, request.site);
  if (std::filesystem::exists(request.destination) && !request.replace)
    throw InputError(fmt::format("{}: it exists already; name another file, or pass --force",
                                 request.destination.string()));

  for (const auto& [name, rows] :
       table::export_tables(saved.snapshot, saved.schema, request.destination, saved.local, request.slots))
    fmt::print("{}: {} after round {}\n", printable(name), counted(rows, "row"), saved.snapshot.round());
}

void import_tables(const Import& request, const std::filesystem::path& programs) {
  if (is_url(request.out))
    throw InputError("fedring import: rows go into a new job's folder, and not to a URL");
  const std::filesystem::path folder = trainer::folder_to_import_into(request.out, request.site);
  if (is_url(request.source) == request.job.empty())
    throw InputError(
        "fedring import: --job goes with a redis:// source, and names the job that has trained the tables");
  if (is_url(request.source))
    become_module("fedring._redis", "redis",
                  {"import", request.source, request.job, request.out, request.site}, programs);
  for (const auto& [name, rows] : table::import_tables(request.source, folder))
    fmt::print("{}: {} imported\n", printable(name), counted(rows, "row"));
}

}  // namespace fedring::orchestrator
