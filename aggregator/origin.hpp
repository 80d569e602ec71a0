// What an aggregator starts from: a checkpoint, or else model.init, or else nothing.
#pragma once

#include <optional>

#include "aggregator/checkpoints.hpp"

namespace fedring::aggregator {

struct Origin {
  std::optional<tensor::Model> model;
  std::uint64_t model_hash = 0;
  std::optional<roles::aggregator::Progress> progress;
  JournalMark journal;

  [[nodiscard]] roles::Round finished() const { return progress ? progress->finished : roles::Round{}; }
};

/// Throws InputError if the model is unfit for the job.
Origin find_origin(const job::Job& job, const Checkpoints& checkpoints, tensor::Pool& pool);

job::Tensors tensors_of(const tensor::Layout& layout);
tensor::Layout layout_of(const job::Tensors& tensors);

}  // namespace fedring::aggregator
