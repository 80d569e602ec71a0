// The checkpoints in a job's output folder.
//
// A checkpoint is checkpoint/round-N.safetensors and checkpoint/round-N.manifest.json. The optimiser's state,
// if there is any, is in checkpoint/round-N.state.safetensors, and the rows that have changed are in
// checkpoint/rows/. checkpoint/manifest.json says which checkpoint the job goes on from. Renaming it into
// place is the one step that makes a checkpoint count, so a crash at any instant leaves the old one or the
// new one, whole. model.safetensors is a second name for that checkpoint's model.
//
// No two processes write one file, since NFS widens a write to whole pages. Each shard writes drafts of its
// own, and the lead copies the other shards' parts into those of shard 0.
//
// Calls block. One thread at a time may make them.
#pragma once

#include <filesystem>
#include <optional>

#include "aggregator/checkpoint/manifest.hpp"
#include "aggregator/shard/shard_layout.hpp"

namespace fedring::aggregator {

ModelFiles checkpoint_files(const std::filesystem::path& out, roles::Round round);
/// Each life of the aggregator has its own, so a shard that wakes from an earlier one spoils nothing.
ModelFiles draft_files(const std::filesystem::path& out, roles::Round round, roles::Incarnation coordinator,
                       std::size_t shard);
/// The life that has claimed the folder, or none.
roles::Incarnation claimant_of(const std::filesystem::path& out);

/// For the lead.
class Checkpoints {
 public:
  /// Creates the folder and locks it. Throws InputError if it cannot be written or another aggregator has it.
  Checkpoints(const job::Job& job, std::filesystem::path out);

  [[nodiscard]] std::filesystem::path model_path() const { return out_ / "model.safetensors"; }

  /// Lets the other shards see that they have the same folder.
  void claim(roles::Incarnation coordinator) const;

  // These two throw InputError if the checkpoint is damaged or belongs to another job.

  /// Makes the job go on from another checkpoint that is there. The later ones stay until the next is sealed.
  void rewind(const roles::Rewind& rewind) const;
  /// The checkpoint that the job goes on from, if there is one.
  [[nodiscard]] std::optional<Manifest> resume() const;

  /// Makes the drafts a checkpoint. Returns once it would survive a power cut.
  void finalize(const Manifest& manifest, roles::Incarnation coordinator) const;
  /// Removes the files of all rounds but these, and the drafts of other lives.
  void prune(std::span<const roles::Round> kept, roles::Incarnation coordinator = {}) const;

 private:
  [[nodiscard]] std::filesystem::path file_of(roles::Round round, const char* ending) const;
  /// Those that have a manifest, in order.
  [[nodiscard]] std::vector<roles::Round> rounds() const;
  void require_same_job(const Manifest& manifest) const;
  /// Puts the manifest's rows in place, to check them too.
  void require_intact(const Manifest& manifest) const;
  void gather_drafts(const Manifest& manifest, roles::Incarnation coordinator) const;
  /// Puts the files back that a seal had begun to replace, or removes them if that checkpoint counts.
  void settle_replacements(roles::Round present) const;
  void give_second_name(const std::filesystem::path& file, const std::filesystem::path& name) const;

  const job::Job& job_;
  std::filesystem::path out_;
  std::filesystem::path folder_ = out_ / "checkpoint";
  std::filesystem::path manifest_path_ = folder_ / "manifest.json";
  tensor::File lock_;
};

}  // namespace fedring::aggregator
