// The built-in training loops, written as a user's would be.
#pragma once

#include <functional>

#include "job/job.hpp"
#include "trainer/api/run.hpp"

namespace fedring::builtin {

/// A model that is ready to join, and the body of its loop. The body owns the model's memory.
struct Program {
  Model model;
  std::function<void(Round&)> train;
  std::optional<std::uint64_t> data_hash;  ///< The hash of the training samples, if they are from a file.
};

/// Loads this trainer's data. Throws InputError.
Program make_program(const job::Job& job, const job::TrainerId& id);

}  // namespace fedring::builtin
