// Checks that a trainer's model and data let the trainer take part in the job.
#pragma once

#include "job/columns.hpp"
#include "job/tensors.hpp"
#include "job/tier.hpp"

namespace fedring::roles::aggregator {

class ModelRequirements {
 public:
  /// `init` are the tensors in model.init, if the job has that file. `memory` is the bytes of memory on a
  /// shard's host. The tier's job must outlive this object.
  ModelRequirements(const job::Tier& tier, std::optional<job::InitTensors> init, std::uint64_t memory)
      : job_(tier.job()), shards_(tier.role().shards), init_(std::move(init)), memory_(memory) {}

  /// Empty until a checkpoint, the job or the first trainer has decided the tensors.
  [[nodiscard]] const std::optional<job::Tensors>& tensors() const { return tensors_; }
  void fix_tensors(const job::Tensors& tensors) { tensors_ = tensors; }

  /// Why a trainer with these tensors, and these columns in its data, cannot take part. `job_columns` are
  /// those of the other trainers.
  [[nodiscard]] std::optional<std::string> objection(const job::TrainerId& id, const job::Tensors& tensors,
                                                     const std::optional<job::Columns>& columns,
                                                     const std::optional<job::Columns>& job_columns) const;

 private:
  const job::Job& job_;
  std::uint32_t shards_;
  std::optional<job::InitTensors> init_;
  std::uint64_t memory_;
  std::optional<job::Tensors> tensors_;
};

}  // namespace fedring::roles::aggregator
