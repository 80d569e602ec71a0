#include "aggregator/checkpoint/best_files.hpp"

#include <fmt/core.h>

#include <set>

#include "aggregator/checkpoint/atomic_files.hpp"
#include "aggregator/checkpoint/checkpoints.hpp"
#include "diagnostics/error.hpp"

namespace fedring::aggregator {
namespace {

constexpr std::string_view best_prefix = "best-";

std::string second_name_of(const roles::aggregator::BestModel& best) {
  return fmt::format("{}{}.safetensors", best_prefix, roles::events::hash_text(best.model_hash));
}

}  // namespace

ModelFiles BestFiles::kept() const {
  ModelFiles files = checkpoint_files(out_, best_.value().round);
  files.model.replace_filename(second_name_of(best_.value()));
  return files;
}

void BestFiles::prepare() const {
  if (!best_) return;
  if (!exists(kept().model)) link_or_copy(out_, checkpoint_files(out_, best_->round).model, kept().model);
  file_.retract();
}

void BestFiles::publish() const {
  if (!best_) return;
  if (!exists(kept().model))
    throw InputError(kept().model.string() + ": the checkpoint is damaged: the best model is missing");
  file_.publish(kept(), false);
}

void BestFiles::complete() const {
  if (best_) file_.complete(kept());
}

void BestFiles::prune(const std::filesystem::path& out) {
  std::set<std::filesystem::path> unused;
  std::vector<std::filesystem::path> manifests;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(out / "checkpoint")) {
    if (path.filename().string().starts_with(best_prefix)) unused.insert(path.filename());
    if (path.string().ends_with("manifest.json")) manifests.push_back(path);
  }
  if (unused.size() < 2) return;
  for (const std::filesystem::path& path : manifests) {
    if (const auto best = read_manifest(path).progress.best) unused.erase(second_name_of(*best));
  }
  for (const std::filesystem::path& name : unused) remove(out / "checkpoint" / name);
}

}  // namespace fedring::aggregator
