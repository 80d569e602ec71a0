#include "trainer/embedding/saved_tables.hpp"

#include <fmt/core.h>

#include "channels/runtime/random_word.hpp"
#include "diagnostics/wording.hpp"
#include "roles/protocol/json_codec.hpp"
#include "table/folders.hpp"
#include "uplink/manifest_file.hpp"

namespace fedring::trainer {
namespace {

namespace codec = roles::codec;
namespace fs = std::filesystem;

using uplink::manifest_in;

/// A site's description is a checkpoint's manifest without its progress.
constexpr const char* description_name = "tables.json";

fs::path folder_of_site(const fs::path& out, const std::string& site) {
  if (job::fault_in_realm(site) && !job::TrainerId::parse(site))
    throw InputError(fmt::format("{} is neither a realm nor a trainer's id", quote(site)));
  return table::site_folder(out, site);
}

struct Description {
  std::string job;
  table::Schema schema;
  std::uint64_t finished = 0;
};

std::optional<Description> read_description(const fs::path& path) {
  if (!exists(path)) return std::nullopt;
  Description description;
  uplink::read_manifest_file(path, [&](const codec::Json& json) {
    const codec::Json& settings = json.at("settings");
    std::uint64_t seed = 0;
    codec::read(codec::Json::parse(settings.at("seed").get<std::string>()), seed);
    description = {settings.at("name"),
                   {uplink::tensors_in_manifest(json), seed},
                   json.value("/progress/finished"_json_pointer, std::uint64_t{0})};
  });
  return description;
}

// The files of a checkpoint may be merged away once the next checkpoint is there.
std::optional<SavedTables> find_at_hub(const fs::path& out) {
  const fs::path folder = table::checkpoint_folder(out);
  for (std::uint64_t tried = 0;;) {
    const std::optional<Description> description = read_description(manifest_in(out));
    if (!description || description->finished == 0) return std::nullopt;
    if (!description->schema.has_shared()) {
      throw InputError(fmt::format("{}: no rows are saved there; local tables take --site", folder.string()));
    }
    const bool is_last_try = std::exchange(tried, description->finished) == description->finished;
    try {
      table::Snapshot snapshot(folder, tried);
      if (snapshot.round() == tried && snapshot.label().value().forms == description->schema.forms)
        return SavedTables{std::move(snapshot), false, description->job, description->schema};
    } catch (const InputError&) {
      if (is_last_try) throw;
    }
    if (is_last_try) {
      throw InputError(fmt::format("{}: the checkpoint is damaged: the rows of round {} are missing",
                                   folder.string(), tried));
    }
  }
}

std::optional<SavedTables> find_at_site(const fs::path& out, const std::string& site) {
  const fs::path folder = folder_of_site(out, site);
  SavedTables saved{table::Snapshot(folder, UINT64_MAX), true};
  if (!saved.snapshot.label()) return std::nullopt;
  const fs::path own = folder / description_name;
  const std::optional<Description> description = read_description(exists(own) ? own : manifest_in(out));
  if (description && description->schema.forms == saved.snapshot.label().value().forms)
    std::tie(saved.job, saved.schema) = std::pair(description->job, description->schema);
  return saved;
}

}  // namespace

std::optional<SavedTables> SavedTables::find(const fs::path& out, const std::string& site) {
  return site.empty() ? find_at_hub(out) : find_at_site(out, site);
}

SavedTables SavedTables::open(const fs::path& out, const std::string& site) {
  if (std::optional<SavedTables> saved = find(out, site)) return *std::move(saved);
  if (site.empty()) uplink::require_manifest_in(out);
  const fs::path folder = site.empty() ? table::checkpoint_folder(out) : table::site_folder(out, site);
  throw InputError(fmt::format("{}: no rows are saved there", folder.string()));
}

// All members of a ring write the same text. The description of saved rows stays, as this may be another
// run's trainer, which is about to be refused.
void describe_site(const fs::path& folder, const job::Job& job, const job::Tensors& tensors) {
  const fs::path path = folder / description_name;
  if (exists(path) && table::Snapshot(folder, UINT64_MAX).label()) return;
  job::Tensors tables = tensors;
  std::erase_if(tables, [](const job::TensorSpec& each) { return !each.table; });
  const codec::Json json{{"settings", {{"name", job.name}, {"seed", std::to_string(job.seed)}}},
                         {"tensors", codec::write(tables)}};
  const fs::path own = folder / fmt::format("tables-{}.new", channels::random_word());
  uplink::write_manifest_file(own, json);
  fs::rename(own, path);
}

void require_sites_of_imports(const fs::path& out, const job::Job& job) {
  const fs::path sites = table::site_folder(out, "");
  std::error_code gone;
  for (fs::recursive_directory_iterator each(sites, gone); each != end(each); each.increment(gone)) {
    if (each->path().extension() != table::import_ending) continue;
    const std::string site = each->path().parent_path().parent_path().lexically_relative(sites);
    const std::optional<job::TrainerId> id = job::TrainerId::parse(site);
    const std::string realm = id ? id->realm : site;
    const job::TrainerRole* role = job.role_in(realm);
    if (role != nullptr && role->ring.has_value() != id.has_value()) continue;
    const std::string cause =
        role == nullptr ? "the job has no such realm"
        : id            ? fmt::format("its realm has a ring, so the site is {}", quote(realm))
                        : fmt::format("that realm has no ring, so the site is a trainer, such as {}",
                                      quote(realm + "/0"));
    throw InputError(
        fmt::format("{}: it was imported for site {}, and {}", each->path().string(), quote(site), cause));
  }
}

fs::path folder_to_import_into(const fs::path& out, const std::string& site) {
  const fs::path holder = site.empty() ? out : folder_of_site(out, site);
  const bool has_begun =
      site.empty() ? exists(manifest_in(out))
                   : exists(holder / description_name) || table::Snapshot(holder, UINT64_MAX).label();
  if (has_begun) {
    throw InputError(fmt::format("{}: a job has begun there, and only a new job can start from an import",
                                 holder.string()));
  }
  return table::imports_folder(holder);
}

}  // namespace fedring::trainer
