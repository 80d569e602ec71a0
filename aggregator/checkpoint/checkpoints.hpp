// The checkpoints in a job's output folder.
//
// A checkpoint is checkpoint/round-N.safetensors and checkpoint/round-N.manifest.json. The optimiser's state,
// if there is any, is in checkpoint/round-N.state.safetensors, and the rows that have changed are in
// checkpoint/rows/. checkpoint/manifest.json says which checkpoint the job goes on from. Renaming it into
// place is the one step that makes a checkpoint count, so a crash at any instant leaves the old one or the
// new one, whole.
//
// Frozen tensors are written once, with the checkpoint of round 0, to checkpoint/frozen.safetensors.
//
// A *draft* is a file that is still being written. No two processes write one file, since NFS widens a write
// to whole pages. So each shard writes drafts of its own, and the coordinator copies the other shards' parts
// into the drafts of shard 0.
//
// Calls block. One thread at a time may make them.
#pragma once

#include <filesystem>
#include <optional>

#include "aggregator/checkpoint/manifest.hpp"
#include "aggregator/checkpoint/model_file.hpp"
#include "uplink/manifest_file.hpp"

namespace fedring::aggregator {

ModelFiles checkpoint_files(const std::filesystem::path& out, roles::Round round);
/// Each incarnation of the coordinator has its own drafts, so a shard that wakes from an earlier incarnation
/// overwrites nothing.
ModelFiles draft_files(const std::filesystem::path& out, roles::Round round, roles::Incarnation coordinator,
                       std::size_t shard);
/// The incarnation of the coordinator that has claimed the folder, or none.
roles::Incarnation claimant_of(const std::filesystem::path& out);

/// Only the coordinator uses this class.
class Checkpoints {
 public:
  /// Creates the folder and locks it. Throws InputError if the folder cannot be written, or if another
  /// aggregator holds the lock.
  Checkpoints(const job::Job& job, std::filesystem::path out);

  [[nodiscard]] std::filesystem::path model_path() const { return out_ / ModelFile::newest; }
  /// What a checkpoint must have in common with the job that goes on from it.
  [[nodiscard]] const job::Settings& settings() const { return settings_; }

  /// Writes the coordinator's incarnation into checkpoint/lead, so that the other shards can check that they
  /// have the same folder.
  void claim(roles::Incarnation coordinator) const;

  // `rewind` and `resume` throw InputError if the checkpoint is damaged or belongs to another job.

  /// Makes the job go on from another of the folder's checkpoints. Later checkpoints stay until the next one
  /// is finalized. A job that has ended early goes on too.
  void rewind(const roles::Rewind& rewind) const;
  /// The checkpoint that the job goes on from, if there is one.
  [[nodiscard]] std::optional<Manifest> resume() const;

  /// Turns the drafts into a checkpoint. Returns once the checkpoint would survive a power cut.
  void finalize(const Manifest& manifest, roles::Incarnation coordinator) const;
  /// Records the best model in the newest checkpoint, whose own model has now been evaluated.
  void amend(const roles::aggregator::BestModel& best) const;
  [[nodiscard]] bool has_any() const { return exists(manifest_path_); }
  /// Writes model.safetensors and best.safetensors, if they are missing and there is a checkpoint.
  void complete_model() const;
  /// Removes the files of all rounds but `kept`, and the drafts of other incarnations than `coordinator`.
  void prune(std::span<const roles::Round> kept, roles::Incarnation coordinator = {}) const;

 private:
  [[nodiscard]] std::filesystem::path file_of(roles::Round round, const char* ending) const;
  /// The rounds that have a manifest, in order.
  [[nodiscard]] std::vector<roles::Round> rounds() const;
  void require_same_job(const Manifest& manifest) const;
  /// Checks the files against the manifest's digests. To check the rows too, it first moves their files into
  /// place for the manifest's rewinds.
  void require_intact(const Manifest& manifest) const;
  void gather_drafts(const Manifest& manifest, roles::Incarnation coordinator) const;
  void publish_model(const Manifest& manifest) const;
  /// Deals with the files that `finalize` has set aside. Those of rounds after `present` are put back, since
  /// their replacements do not count. The others are removed.
  void settle_replacements(roles::Round present) const;

  const job::Job& job_;
  job::Settings settings_;
  std::filesystem::path out_;
  std::filesystem::path folder_ = out_ / "checkpoint";
  std::filesystem::path manifest_path_ = uplink::manifest_in(out_);
  tensor::File lock_;
};

}  // namespace fedring::aggregator
