// The checkpoints in a job's output folder.
//
// A checkpoint is checkpoint/round-N.safetensors and checkpoint/manifest.json, which names it. The
// optimiser's state, if there is any, is in checkpoint/round-N.state.safetensors. Each shard writes its part
// of the drafts of those two files, and adds the rows that have changed to checkpoint/rows/. Renaming the
// manifest into place is the one step that makes them count, so a crash at any instant leaves the old
// checkpoint or the new one, whole. model.safetensors is a second name for the newest model.
//
// Calls block. One thread at a time may make them.
#pragma once

#include <filesystem>
#include <optional>

#include "aggregator/journal.hpp"
#include "aggregator/portion.hpp"
#include "roles/aggregator_io.hpp"

namespace fedring::aggregator {

struct Manifest {
  roles::aggregator::Progress progress;
  job::Settings settings;
  JournalMark journal;
  job::Tensors tensors;
};

ModelFiles checkpoint_files(const std::filesystem::path& out, roles::Round round);
/// Each life of the aggregator has its own, so a shard that wakes from an earlier one spoils nothing.
ModelFiles draft_files(const std::filesystem::path& out, roles::Round round, roles::Incarnation lead);
/// The life that has claimed the folder, or none.
roles::Incarnation claimant_of(const std::filesystem::path& out);

/// For the lead.
class Checkpoints {
 public:
  /// Creates the folder and locks it. Throws InputError if it cannot be written or another aggregator has it.
  explicit Checkpoints(std::filesystem::path out);

  [[nodiscard]] std::filesystem::path model_path() const { return out_ / "model.safetensors"; }

  /// Lets the other shards see that they have the same folder.
  void claim(roles::Incarnation lead) const;

  /// The newest checkpoint, if there is one. Throws InputError if it is damaged or belongs to another job.
  [[nodiscard]] std::optional<Manifest> resume(const job::Job& job) const;
  /// Makes the drafts a checkpoint. Returns once it would survive a power cut.
  void seal(const Manifest& manifest, roles::Incarnation lead) const;
  /// Removes the files of all rounds but this one, and the drafts of other lives.
  void prune(roles::Round kept, roles::Incarnation lead = {}) const;

 private:
  void expose(roles::Round round) const;

  std::filesystem::path out_;
  std::filesystem::path folder_;
  tensor::File lock_;
};

}  // namespace fedring::aggregator
