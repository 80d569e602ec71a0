// What an export needs to know of the checkpoint in a job's output folder.
#pragma once

#include <filesystem>

#include "job/tensors.hpp"

namespace fedring::orchestrator {

struct Checkpoint {
  /// Throws InputError.
  static Checkpoint in(const std::filesystem::path& out);

  std::uint64_t round = 0;  ///< Later rounds may already have files, which do not count yet.
  job::Tensors tensors;
  job::ConfigFiles config;
};

}  // namespace fedring::orchestrator
