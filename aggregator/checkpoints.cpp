#include "aggregator/checkpoints.hpp"

#include <fmt/format.h>

#include <fstream>

#include "aggregator/tables.hpp"
#include "diagnostics/error.hpp"
#include "roles/json_codec.hpp"
#include "table/folders.hpp"
#include "tensor/hash.hpp"

namespace fedring::roles::aggregator {
BOOST_DESCRIBE_STRUCT(Credit, (), (ring, round))
BOOST_DESCRIBE_STRUCT(Progress, (), (run, finished, seals, folds, members, credits, stopping))
}  // namespace fedring::roles::aggregator

namespace fedring::aggregator {

BOOST_DESCRIBE_STRUCT(JournalMark, (), (bytes, lines))
BOOST_DESCRIBE_STRUCT(Manifest, (), (progress, settings, journal, tensors))

namespace {

namespace fs = std::filesystem;
namespace codec = roles::codec;
using tensor::File;

constexpr std::uint64_t format_version = 1;
constexpr std::uint64_t max_manifest_bytes = std::uint64_t{64} << 20U;

std::string checksum(std::string_view text) {
  return roles::events::hash_text(tensor::hash(std::as_bytes(std::span(text))));
}

void require_intact(const fs::path& out, const Manifest& manifest, const job::Job& job) {
  const ModelFiles files = checkpoint_files(out, manifest.progress.finished);
  roles::Seals found = Portion(job, manifest.tensors, 0, 1).read_checkpoint(files, {});
  found.model += hash_saved_rows({manifest.tensors, job.seed}, out, manifest.progress.finished);
  const roles::Seals& saved = manifest.progress.seals;
  if (found == saved) return;
  const fs::path& path =
      found.model == saved.model && found.frozen == saved.frozen ? files.state : files.model;
  throw InputError(fmt::format("{}: the checkpoint is damaged: this is not what was saved", path.string()));
}

ModelFiles files_named(const fs::path& out, roles::Round round, const std::string& ending) {
  const std::string stem = out / "checkpoint" / fmt::format("round-{}", round.value);
  return {stem + ending, stem + ".state" + ending};
}

std::string draft_ending(roles::Incarnation lead) { return fmt::format(".{}.draft", lead.value); }

File lock(const fs::path& out, const fs::path& folder) {
  tensor::make_folder(folder);
  try {
    File file(folder / "lock", File::Mode::update);
    if (file.try_lock()) return file;
  } catch (const RunError& failure) {
    throw InputError(failure.what());
  }
  throw InputError(fmt::format("{}: another aggregator is using this folder", out.string()));
}

/// Throws Garbled.
codec::Json read_manifest(const fs::path& path) {
  const File file(path, File::Mode::read);
  codec::require(file.size() <= max_manifest_bytes, "a smaller file");
  codec::Json json = codec::parse(file.read_text(0, file.size()));
  std::uint64_t version = 0;
  codec::read(json["version"], version);
  if (version > format_version) {
    throw InputError(
        fmt::format("{}: it has format version {}, and this fedring reads up to {}; upgrade fedring",
                    path.string(), version, format_version));
  }
  const codec::Json stated = json["checksum"];
  json.erase("checksum");
  codec::require(stated == checksum(codec::dump(json)), "it to match its checksum");
  return json;
}

void require_same_job(const fs::path& out, const Manifest& manifest, const job::Job& job) {
  if (const auto difference = job::difference(job::checkpoint_settings_of(job), manifest.settings)) {
    throw InputError(
        fmt::format("{}: {} holds the checkpoint of a different job: {}. Pass another --out to start afresh",
                    job.file.string(), out.string(), *difference));
  }
  if (const std::uint64_t finished = manifest.progress.finished.value; finished > job.rounds) {
    throw InputError(fmt::format(
        "{}: rounds is {}, and the checkpoint in {} is of round {}. Raise it, or pass another --out",
        job.file.string(), job.rounds, out.string(), finished));
  }
}

}  // namespace

ModelFiles checkpoint_files(const fs::path& out, roles::Round round) {
  return files_named(out, round, ".safetensors");
}

ModelFiles draft_files(const fs::path& out, roles::Round round, roles::Incarnation lead) {
  return files_named(out, round, draft_ending(lead));
}

roles::Incarnation claimant_of(const fs::path& out) {
  roles::Incarnation lead;
  std::ifstream(out / "checkpoint" / "lead") >> lead.value;
  return lead;
}

Checkpoints::Checkpoints(fs::path out)
    : out_(std::move(out)), folder_(out_ / "checkpoint"), lock_(lock(out_, folder_)) {}

void Checkpoints::claim(roles::Incarnation lead) const {
  const std::string text = std::to_string(lead.value);
  File(folder_ / "lead", File::Mode::replace).write(0, std::as_bytes(std::span(text)));
}

std::optional<Manifest> Checkpoints::resume(const job::Job& job) const {
  const fs::path path = folder_ / "manifest.json";
  if (!fs::exists(path)) {
    const fs::path leftover = fs::exists(model_path()) ? model_path() : table::checkpoint_folder(out_);
    if (!fs::exists(leftover)) return std::nullopt;
    throw InputError(fmt::format(
        "{}: it has no checkpoint to resume from, and would be overwritten. Move it, or pass another --out",
        leftover.string()));
  }
  Manifest manifest;
  try {
    codec::read(read_manifest(path), manifest);
    codec::require(!job::fault_in(manifest.tensors), "a model's tensors");
  } catch (const Garbled& error) {
    throw InputError(fmt::format("{}: the checkpoint is damaged: {}", path.string(), error.what()));
  }
  require_same_job(out_, manifest, job);
  require_intact(out_, manifest, job);
  table::Archive(table::checkpoint_folder(out_)).cut_back(manifest.progress.finished.value);
  expose(manifest.progress.finished);
  prune(manifest.progress.finished);
  return manifest;
}

void Checkpoints::seal(const Manifest& manifest, roles::Incarnation lead) const {
  const roles::Round round = manifest.progress.finished;
  const ModelFiles drafts = draft_files(out_, round, lead);
  const ModelFiles files = checkpoint_files(out_, round);
  fs::rename(drafts.model, files.model);
  if (fs::exists(drafts.state)) fs::rename(drafts.state, files.state);

  codec::Json json = codec::write(manifest);
  json["version"] = format_version;
  json["checksum"] = checksum(codec::dump(json));
  const std::string text = codec::dump(json, 2) + '\n';
  const File draft(folder_ / "manifest.draft", File::Mode::replace);
  draft.write(0, std::as_bytes(std::span(text)));
  draft.sync();
  fs::rename(folder_ / "manifest.draft", folder_ / "manifest.json");
  File(folder_, File::Mode::read).sync();
  expose(round);
}

void Checkpoints::expose(roles::Round round) const {
  const fs::path draft = folder_ / "model.draft";
  fs::remove(draft);
  std::error_code no_hard_links;
  const fs::path model = checkpoint_files(out_, round).model;
  fs::create_hard_link(model, draft, no_hard_links);
  if (no_hard_links) fs::copy_file(model, draft);
  fs::rename(draft, model_path());
  fs::remove(draft);  // Renaming one name of a file onto another leaves both.
}

void Checkpoints::prune(roles::Round kept, roles::Incarnation lead) const {
  const ModelFiles files = checkpoint_files(out_, kept);
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    const std::string name = path.filename();
    const bool ours =
        name.starts_with("round-") && (name.ends_with(".safetensors") || name.ends_with(".draft"));
    if (ours && path != files.model && path != files.state && !name.ends_with(draft_ending(lead)))
      fs::remove(path);
  }
}

}  // namespace fedring::aggregator
