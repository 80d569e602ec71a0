// Which of its realm's trainers a process is, as its user or a cluster's launcher says.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fedring::job {

struct TrainerIndex {
  std::uint32_t index = 0;
  std::uint32_t on_host = 0;  ///< Its index among the trainers on its machine, which picks its GPU.
};

/// Takes the index from `flag`, FEDRING_INDEX, or the variables of torchrun, mpirun, Slurm or a Kubernetes
/// indexed job, in that order. Throws InputError for a value that is no index.
std::optional<TrainerIndex> find_trainer_index(const std::string& flag);

}  // namespace fedring::job
