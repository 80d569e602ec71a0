#include "aggregator/checkpoint/checkpoints.hpp"

#include <fmt/format.h>

#include <charconv>
#include <fstream>

#include "aggregator/checkpoint/atomic_files.hpp"
#include "aggregator/checkpoint/best_files.hpp"
#include "aggregator/checkpoint/init_model.hpp"
#include "aggregator/shard/layouts.hpp"
#include "aggregator/shard/tables.hpp"
#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "table/folders.hpp"
#include "uplink/rewinds.hpp"

namespace fedring::aggregator {
namespace {

namespace fs = std::filesystem;
using roles::Round;
using tensor::File;

constexpr std::string_view round_prefix = "round-";
constexpr const char* manifest_ending = ".manifest.json";
/// Ends the name of a copy of the event log as it was before a rewind. The copy is named after the newest
/// checkpoint.
constexpr const char* log_ending = ".events.jsonl";
/// Marks a file of a checkpoint whose round has been run again, until the new checkpoint counts.
constexpr const char* replaced_ending = ".replaced";
constexpr std::array checkpoint_endings{".safetensors", ".state.safetensors", manifest_ending, log_ending};

ModelFiles files_named(const fs::path& out, Round round, const std::string& ending) {
  const std::string stem = out / "checkpoint" / fmt::format("{}{}", round_prefix, round.value);
  return {stem + ending, stem + ".state" + ending};
}

std::string draft_ending(roles::Incarnation coordinator) {
  return fmt::format(".{}.draft", coordinator.value);
}

/// The round in a file's name, and the rest of that name.
std::optional<std::pair<Round, std::string>> split_name(const std::string& name) {
  if (!name.starts_with(round_prefix)) return std::nullopt;
  Round round;
  const auto [rest, error] =
      std::from_chars(&name[round_prefix.size()], name.data() + name.size(), round.value);
  return error == std::errc{} ? std::optional(std::pair(round, std::string(rest))) : std::nullopt;
}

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

/// A job of no rounds is about one model, and many models have the same file name.
job::Settings settings_to_compare(const job::Job& job) {
  job::Settings settings = job::checkpoint_settings_of(job);
  if (job.rounds == 0)
    settings["the hash of the evaluated model"] =
        roles::events::hash_text(InitModel(job.locate(job.init.value())).hash());
  return settings;
}

/// Takes back any end before the job's rounds are used up.
void go_on(roles::aggregator::Progress& progress) {
  if (progress.stopped_by && progress.best) progress.best->misses = 0;
  progress.stopping.reset();
  progress.stopped_by.reset();
}

[[noreturn]] void refuse_round(const fs::path& out, Round wanted, const std::vector<Round>& kept) {
  std::vector<std::string> numbers;
  numbers.reserve(kept.size());
  for (const Round round : kept) numbers.push_back(std::to_string(round.value));
  throw InputError(fmt::format("--from-round {}: {} has no checkpoint of that round; it has {}", wanted.value,
                               out.string(), kept.empty() ? "none" : listing(numbers)));
}

}  // namespace

ModelFiles checkpoint_files(const fs::path& out, Round round) {
  ModelFiles files = files_named(out, round, ".safetensors");
  files.frozen = out / "checkpoint" / "frozen.safetensors";
  return files;
}

ModelFiles draft_files(const fs::path& out, Round round, roles::Incarnation coordinator, std::size_t shard) {
  const std::string ending = fmt::format(".shard-{}{}", shard, draft_ending(coordinator));
  ModelFiles files = files_named(out, round, ending);
  if (!round) files.frozen = files_named(out, round, ".frozen" + ending).model;
  return files;
}

roles::Incarnation claimant_of(const fs::path& out) {
  roles::Incarnation coordinator;
  std::ifstream(out / "checkpoint" / "lead") >> coordinator.value;
  return coordinator;
}

Checkpoints::Checkpoints(const job::Job& job, fs::path out)
    : job_(job), settings_(settings_to_compare(job)), out_(std::move(out)), lock_(lock(out_, folder_)) {}

void Checkpoints::claim(roles::Incarnation coordinator) const {
  const std::string text = std::to_string(coordinator.value);
  File(folder_ / "lead", File::Mode::replace).write(0, std::as_bytes(std::span(text)));
}

fs::path Checkpoints::file_of(Round round, const char* ending) const {
  return files_named(out_, round, ending).model;
}

std::vector<Round> Checkpoints::rounds() const {
  std::vector<Round> found;
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    if (const auto name = split_name(path.filename()); name && name->second == manifest_ending)
      found.push_back(name->first);
  }
  std::ranges::sort(found);
  return found;
}

void Checkpoints::require_same_job(const Manifest& manifest) const {
  if (const auto difference = job::difference(settings_, manifest.settings)) {
    throw InputError(
        fmt::format("{}: {} holds the checkpoint of a different job: {}. Pass another --out to start afresh",
                    job_.file.string(), out_.string(), *difference));
  }
  const auto& best = manifest.progress.best;
  const std::optional<job::BestRule>& rule = job_.aggregator.best;
  if (best && !(rule && rule->metric == best->metric && rule->maximizes == best->maximizes)) {
    throw InputError(fmt::format(
        "{}: the best model in {} has the {} {}. Keep that metric and goal in best, or pass another --out",
        job_.file.string(), out_.string(), best->maximizes ? "highest" : "lowest", quote(best->metric)));
  }
  if (const std::uint64_t finished = manifest.progress.finished.value; finished > job_.rounds) {
    throw InputError(fmt::format(
        "{}: rounds is {}, and the checkpoint in {} is of round {}. Raise it, or pass another --out",
        job_.file.string(), job_.rounds, out_.string(), finished));
  }
}

void Checkpoints::require_intact(const Manifest& manifest) const {
  const fs::path rows = table::checkpoint_folder(out_);
  if (exists(rows))
    uplink::follow_rewinds(rows, rows / "rewound", manifest.progress.checkpoints(), table::last_round_in);
  const ModelFiles files = checkpoint_files(out_, manifest.progress.finished);
  roles::Digests found = ShardLayout(job_, manifest.tensors, 0, 1).read_checkpoint(files, {});
  found.model += hash_saved_rows({manifest.tensors, job_.seed}, out_, manifest.progress.finished);
  const roles::Digests& saved = manifest.progress.digests;
  if (found == saved) return;
  const bool blames_frozen_file =
      found.frozen != saved.frozen && !has_whole_model(files, layout_of(manifest.tensors));
  const bool blames_state = found.model == saved.model && found.frozen == saved.frozen;
  const fs::path& path = blames_frozen_file ? files.frozen : blames_state ? files.state : files.model;
  throw InputError(fmt::format("{}: the checkpoint is damaged: this is not what was saved", path.string()));
}

void Checkpoints::rewind(const roles::Rewind& rewind) const {
  const std::vector<Round> kept = rounds();
  if (!exists(manifest_path_)) refuse_round(out_, rewind.round, {});
  Manifest newest = read_manifest(manifest_path_);
  const Round present = newest.progress.finished;
  settle_replacements(present);
  if (rewind.round == present) {
    if (!newest.progress.stopped_by) return;
    go_on(newest.progress);
    return write_manifest(manifest_path_, newest);
  }
  if (!std::ranges::binary_search(kept, rewind.round))
    refuse_round(out_, rewind.round, kept.empty() ? std::vector{present} : kept);

  Manifest manifest = read_manifest(file_of(rewind.round, manifest_ending));
  go_on(manifest.progress);
  manifest.progress.kept = manifest.progress.checkpoints();
  manifest.progress.kept.value().rewinds.push_back(rewind);
  require_same_job(manifest);
  require_intact(manifest);

  const fs::path log = out_ / roles::events::log_file;
  const fs::path whole_log = file_of(kept.back(), log_ending);
  constexpr auto overwrite = fs::copy_options::overwrite_existing;
  if (present == kept.back() && exists(log)) copy_file(log, whole_log, overwrite);
  if (present < rewind.round && exists(whole_log)) copy_file(whole_log, log, overwrite);
  ModelFile(out_, manifest.tensors).retract();
  if (newest.progress.best) fs::remove(out_ / ModelFile::best);
  write_manifest(manifest_path_, manifest);
}

std::optional<Manifest> Checkpoints::resume() const {
  if (!exists(manifest_path_)) {
    fs::path leftover = exists(model_path()) ? model_path() : table::checkpoint_folder(out_);
    if (!exists(leftover) && job_.aggregator.best) leftover = out_ / ModelFile::best;
    if (!exists(leftover)) return std::nullopt;
    throw InputError(fmt::format(
        "{}: it has no checkpoint to resume from, and would be overwritten. Move it, or pass another --out",
        leftover.string()));
  }
  Manifest manifest = read_manifest(manifest_path_);
  const Round finished = manifest.progress.finished;
  settle_replacements(finished);
  require_same_job(manifest);
  require_intact(manifest);
  table::Archive(table::checkpoint_folder(out_)).cut_back(finished.value);
  roles::KeptCheckpoints kept = manifest.progress.checkpoints();
  const bool is_just_rewound = !kept.rewinds.empty() && kept.rewinds.back().round == finished;
  if (!is_just_rewound) link_or_copy(out_, manifest_path_, file_of(finished, manifest_ending));
  extract_frozen(out_, checkpoint_files(out_, finished), layout_of(manifest.tensors));
  publish_model(manifest);

  std::vector<Round> on_disk = rounds();
  std::erase_if(kept.rounds, [&](Round round) { return !std::ranges::binary_search(on_disk, round); });
  std::erase_if(on_disk, [&](Round round) {
    return round < finished && !std::ranges::binary_search(kept.rounds, round);
  });
  prune(on_disk);
  manifest.progress.kept = std::move(kept);
  return manifest;
}

void Checkpoints::gather_drafts(const Manifest& manifest, roles::Incarnation coordinator) const {
  const Round round = manifest.progress.finished;
  const std::size_t shards = job_.aggregator.shards;
  tensor::Pool pool;
  for (std::size_t shard = 1; shard < shards; ++shard) {
    ModelFiles part = draft_files(out_, round, coordinator, shard);
    if (!has_frozen(manifest.tensors)) part.frozen.clear();
    ShardLayout(job_, manifest.tensors, shard, shards)
        .copy(part, draft_files(out_, round, coordinator, 0), pool);
    for (const fs::path& path : {part.model, part.state, part.frozen}) fs::remove(path);
  }
}

void Checkpoints::finalize(const Manifest& manifest, roles::Incarnation coordinator) const {
  gather_drafts(manifest, coordinator);
  const Round round = manifest.progress.finished;
  const ModelFiles drafts = draft_files(out_, round, coordinator, 0);
  const ModelFiles files = checkpoint_files(out_, round);
  for (const fs::path& old : {files.model, files.state}) {
    if (exists(old)) fs::rename(old, old.string() + replaced_ending);
  }
  fs::rename(drafts.model, files.model);
  if (exists(drafts.state)) fs::rename(drafts.state, files.state);
  if (exists(drafts.frozen)) fs::rename(drafts.frozen, files.frozen);
  ModelFile(out_, manifest.tensors).retract();
  BestFiles(out_, manifest).prepare();
  write_manifest(manifest_path_, manifest);
  link_or_copy(out_, manifest_path_, file_of(round, manifest_ending));
  publish_model(manifest);
  settle_replacements(round);
}

// The last checkpoint's model is written before the job's end is announced.
void Checkpoints::publish_model(const Manifest& manifest) const {
  const Round finished = manifest.progress.finished;
  ModelFile(out_, manifest.tensors)
      .publish(checkpoint_files(out_, finished),
               finished.value == job_.rounds || manifest.progress.stopping.value_or(false));
  BestFiles(out_, manifest).publish();
}

void Checkpoints::amend(const roles::aggregator::BestModel& best) const {
  Manifest manifest = read_manifest(manifest_path_);
  manifest.progress.best = best;
  const BestFiles files(out_, manifest);
  files.prepare();
  write_manifest(manifest_path_, manifest);
  link_or_copy(out_, manifest_path_, file_of(manifest.progress.finished, manifest_ending));
  files.publish();
  files.complete();
}

void Checkpoints::complete_model() const {
  if (!has_any() || (exists(model_path()) && !job_.aggregator.best)) return;
  const Manifest manifest = read_manifest(manifest_path_);
  ModelFile(out_, manifest.tensors).complete(checkpoint_files(out_, manifest.progress.finished));
  BestFiles(out_, manifest).complete();
}

void Checkpoints::settle_replacements(Round present) const {
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    const auto name = split_name(path.filename());
    if (!name || path.extension() != replaced_ending) continue;
    name->first > present ? fs::rename(path, fs::path(path).replace_extension()) : void(fs::remove(path));
  }
}

void Checkpoints::prune(std::span<const Round> kept, roles::Incarnation coordinator) const {
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    const auto name = split_name(path.filename());
    if (!name) continue;
    const auto& [round, ending] = *name;
    const bool is_old_draft = ending.ends_with(".draft") && !ending.ends_with(draft_ending(coordinator));
    const bool is_dropped =
        std::ranges::count(checkpoint_endings, ending) > 0 && std::ranges::count(kept, round) == 0;
    if (is_old_draft || is_dropped) fs::remove(path);
  }
  if (job_.aggregator.best) BestFiles::prune(out_);
}

}  // namespace fedring::aggregator
