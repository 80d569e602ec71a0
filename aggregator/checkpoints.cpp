#include "aggregator/checkpoints.hpp"

#include <fmt/format.h>

#include "aggregator/layouts.hpp"
#include "diagnostics/error.hpp"
#include "roles/json_codec.hpp"
#include "tensor/hash.hpp"
#include "tensor/safetensors.hpp"

namespace fedring::roles::aggregator {
BOOST_DESCRIBE_STRUCT(Progress, (), (run, finished, model_hash, members))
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

/// The hashes of what the model's own hash does not cover.
struct Seals {
  std::uint64_t frozen = 0;
  std::optional<std::uint64_t> master;
};
BOOST_DESCRIBE_STRUCT(Seals, (), (frozen, master))

std::string checksum(std::string_view text) {
  return roles::events::hash_text(tensor::hash(std::as_bytes(std::span(text))));
}

tensor::Layout state_layout(std::uint64_t master_bytes) {
  return tensor::Layout({{"master", Dtype::f32, {master_bytes / sizeof(float)}}});
}

void require_intact(bool intact, const fs::path& path) {
  if (!intact)
    throw InputError(fmt::format("{}: the checkpoint is damaged: this is not what was saved", path.string()));
}

tensor::Weights read_weights(const fs::path& path, const Manifest& manifest, const Seals& seals,
                             tensor::Pool& pool) {
  const auto file = tensor::SafetensorsFile::open(path);
  require_intact(!job::difference_in_file(tensors_of(file.layout()), manifest.tensors), path);
  const tensor::WeightsLayout layout = layout_of(manifest.tensors);
  tensor::Weights weights{file.read(layout.live, pool), tensor::Frozen::of(file.read(layout.frozen, pool))};
  require_intact(tensor::hash(weights.live.bytes()) == manifest.progress.model_hash &&
                     weights.frozen.hash == seals.frozen,
                 path);
  return weights;
}

tensor::Buffer read_master(const fs::path& path, std::uint64_t hash, tensor::Pool& pool) {
  const auto file = tensor::SafetensorsFile::open(path);
  tensor::Buffer master = file.read(file.layout(), pool);
  require_intact(tensors_of(file.layout()) == tensors_of(state_layout(master.size())) &&
                     tensor::hash(master.bytes()) == hash,
                 path);
  return master;
}

File lock(const fs::path& out, const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError(fmt::format("{}: cannot write there: {}", out.string(), error.message()));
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

Checkpoints::Checkpoints(fs::path out)
    : out_(std::move(out)), folder_(out_ / "checkpoint"), lock_(lock(out_, folder_)) {}

fs::path Checkpoints::model_of(roles::Round round) const {
  return folder_ / fmt::format("round-{}.safetensors", round.value);
}

fs::path Checkpoints::state_of(roles::Round round) const {
  return folder_ / fmt::format("round-{}.state.safetensors", round.value);
}

std::optional<Checkpoint> Checkpoints::resume(const job::Job& job, tensor::Pool& pool) const {
  const fs::path path = folder_ / "manifest.json";
  if (!fs::exists(path)) {
    if (!fs::exists(model_path())) return std::nullopt;
    throw InputError(fmt::format(
        "{}: it has no checkpoint to resume from, and would be overwritten. Move it, or pass another --out",
        model_path().string()));
  }
  Checkpoint checkpoint;
  Seals seals;
  try {
    codec::Json json = read_manifest(path);
    codec::read(json, checkpoint.manifest);
    codec::read(json["hashes"], seals);
    codec::require(!job::fault_in(checkpoint.manifest.tensors), "a model's tensors");
  } catch (const Garbled& error) {
    throw InputError(fmt::format("{}: the checkpoint is damaged: {}", path.string(), error.what()));
  }
  require_same_job(out_, checkpoint.manifest, job);

  const roles::aggregator::Progress& progress = checkpoint.manifest.progress;
  checkpoint.weights = read_weights(model_of(progress.finished), checkpoint.manifest, seals, pool);
  if (seals.master) checkpoint.master = read_master(state_of(progress.finished), *seals.master, pool);
  expose(progress.finished);
  prune(progress.finished);
  return checkpoint;
}

void Checkpoints::save(const Checkpoint& checkpoint) const {
  const roles::Round round = checkpoint.manifest.progress.finished;
  fs::remove(model_of(round));  // A leftover may have a second name, whose contents must not change.
  const tensor::WeightsLayout layout = layout_of(checkpoint.manifest.tensors);
  const auto& [live, frozen] = checkpoint.weights;
  tensor::write_safetensors(model_of(round), {{layout.live, live}, {layout.frozen, frozen.data}});
  Seals seals{frozen.hash};
  if (const tensor::Buffer& master = checkpoint.master; !master.empty()) {
    tensor::write_safetensors(state_of(round), {{state_layout(master.size()), master}});
    seals.master = tensor::hash(master.bytes());
  }

  codec::Json json = codec::write(checkpoint.manifest);
  json["version"] = format_version;
  json["hashes"] = codec::write(seals);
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
  fs::create_hard_link(model_of(round), draft, no_hard_links);
  if (no_hard_links) fs::copy_file(model_of(round), draft);
  fs::rename(draft, model_path());
  fs::remove(draft);  // Renaming one name of a file onto another leaves both.
}

void Checkpoints::prune(roles::Round kept) const {
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    const bool is_model =
        path.extension() == ".safetensors" && path.filename().string().starts_with("round-");
    if (is_model && path != model_of(kept) && path != state_of(kept)) fs::remove(path);
  }
}

}  // namespace fedring::aggregator
