// A rank of a process group that shards its model, as `fedring run` starts one. In a round, each row of "w"
// grows by that row's number. The frozen tensor begins as the number of ranks, so it differs between sites.
// The group's last rank dies in the round for which the file die/REALM-ROUND exists, and removes that file.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "tests/support/file_group.hpp"
#include "trainer/api/run.hpp"

namespace fedring {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t all_rows = 5;
constexpr std::uint64_t columns = 70'001;

int train() {
  const ProcessGroup group = test::file_group(".");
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
