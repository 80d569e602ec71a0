// A rank of a process group that shards its model, as `fedring run` starts one. In a round, each row of "w"
// grows by that row's number. The frozen tensor begins as the number of ranks, so it differs between sites.
// The group's last rank dies in the round for which the file die/REALM-ROUND exists, and removes that file.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "trainer/api/run.hpp"

namespace fedring {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t all_rows = 5;
constexpr std::uint64_t columns = 70'001;

std::string variable(const char* name) { return std::getenv(name); }  // NOLINT(concurrency-mt-unsafe)

/// The ranks gather through files, in a folder for each start of the group.
ProcessGroup process_group() {
  ProcessGroup group{.rank = static_cast<std::uint32_t>(std::stoul(variable("RANK"))),
                     .size = static_cast<std::uint32_t>(std::stoul(variable("WORLD_SIZE")))};
  const fs::path folder = "group-" + variable("MASTER_PORT");
  fs::create_directories(folder);
  group.all_gather = [folder, rank = group.rank, size = group.size,
                      call = 0](const std::string& own) mutable {
    const auto file_of = [&](std::uint32_t each) { return folder / fmt::format("{}-{}", call, each); };
    std::ofstream(file_of(rank) += ".part") << own;
    fs::rename(file_of(rank) += ".part", file_of(rank));
    std::vector<std::string> all;
    for (std::uint32_t each = 0; each < size; ++each) {
      while (!fs::exists(file_of(each))) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      all.push_back((std::ostringstream() << std::ifstream(file_of(each)).rdbuf()).str());
    }
    ++call;
    return all;
  };
  return group;
}

int train() {
  const ProcessGroup group = process_group();
  const std::uint64_t chunk = (all_rows + group.size - 1) / group.size;
  const TensorShard shard{std::min(chunk * group.rank, all_rows), all_rows};
  const std::uint64_t rows = std::min(chunk, all_rows - shard.first_row);
  std::vector<float> weights(rows * columns);
  std::vector<float> base(rows * columns, static_cast<float>(group.size));
  Run run = join(
      {.tensors =
           {{.name = "w", .shape = {rows, columns}, .values = weights, .shard = shard},
            {.name = "base", .shape = {rows, columns}, .values = base, .kind = Kind::frozen, .shard = shard}},
       .process_group = group});
  for (Round& round : run.rounds()) {
    const std::string death = fmt::format("die/{}-{}", run.realm(), round.number());
    if (group.rank + 1 == group.size && fs::remove(death)) std::_Exit(status_failed);
    if (!round.count_batch(1)) continue;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::uint64_t row = shard.first_row + i / columns;
      weights[i] += static_cast<float>(row);
    }
  }
  if (rows > 0) fmt::print("it ends on {} and {}.\n", weights.back(), base.back());
  return status_done;
}

}  // namespace
}  // namespace fedring

int main() { return fedring::exit_status_of(fedring::train); }
