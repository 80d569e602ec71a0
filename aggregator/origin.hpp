// What an aggregator starts from: a checkpoint, or else model.init, or else nothing.
#pragma once

#include <optional>

#include "aggregator/checkpoints.hpp"
#include "tensor/safetensors.hpp"

namespace fedring::aggregator {

struct Origin {
  std::optional<tensor::Weights> weights;
  std::uint64_t model_hash = 0;
  job::Tensors tensors;
  tensor::Buffer master;
  std::optional<roles::aggregator::Progress> progress;
  JournalMark journal;
  /// In place of weights, when only the trainers can say which tensors are buffers, frozen or local.
  std::optional<tensor::SafetensorsFile> init;

  [[nodiscard]] roles::Round finished() const { return progress ? progress->finished : roles::Round{}; }
};

// Both throw InputError if the model is unfit for the job.

Origin find_origin(const job::Job& job, const Checkpoints& checkpoints, tensor::Pool& pool);
tensor::Weights read_init(const job::Job& job, const tensor::SafetensorsFile& file,
                          const job::Tensors& tensors, tensor::Pool& pool);

}  // namespace fedring::aggregator
