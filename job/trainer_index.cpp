#include "job/trainer_index.hpp"

#include <fmt/core.h>

#include <array>

#include "diagnostics/error.hpp"
#include "diagnostics/wording.hpp"
#include "job/access.hpp"
#include "job/names.hpp"

namespace fedring::job {
namespace {

struct Launcher {
  const char* marker;  // Unless this variable is set, the other two are not from this launcher.
  const char* index;
  const char* on_host;
};

// The innermost launcher comes first: torchrun and mpirun are often started by Slurm or in a pod.
constexpr std::array launchers{
    Launcher{"WORLD_SIZE", "RANK", "LOCAL_RANK"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"},
    Launcher{"MPI_LOCALRANKID", "PMI_RANK", "MPI_LOCALRANKID"},
    Launcher{"SLURM_PROCID", "SLURM_PROCID", "SLURM_LOCALID"},
    Launcher{"JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX"},
};

std::optional<std::uint32_t> index_in(const std::string& text, const char* source) {
  if (text.empty()) return std::nullopt;
  const auto id = TrainerId::parse("realm/" + text);
  if (id && id->realm == "realm" && !id->is_aggregator()) return id->index;
  throw InputError(
      fmt::format("{} is {}; expected a whole number from 0 to {}", source, quote(text), max_trainer_index));
}

std::optional<std::uint32_t> index_in(const char* variable) {
  return index_in(flag_or_environment("", variable), variable);
}

}  // namespace

std::optional<TrainerIndex> find_trainer_index(const std::string& flag) {
  if (const auto index = index_in(flag_or_environment(flag, "FEDRING_INDEX"), "the trainer's index"))
    return TrainerIndex{*index, *index};
  for (const Launcher& launcher : launchers) {
    if (flag_or_environment("", launcher.marker).empty()) continue;
    if (const auto index = index_in(launcher.index))
      return TrainerIndex{*index, index_in(launcher.on_host).value_or(*index)};
  }
  return std::nullopt;
}

}  // namespace fedring::job
