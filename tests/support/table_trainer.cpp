// A user's program with an embedding table and nothing else. In each of a round's two steps, every row
// gains 1. It keeps looking rows up for as long as the file hold/ID/ROUND.STEP exists, and prints the values
// that the rows end on.
#include <fmt/format.h>

#include <cmath>
#include <filesystem>
#include <numeric>
#include <set>

#include "trainer/api/run.hpp"

namespace fedring {
namespace {

constexpr std::size_t dim = 16;
constexpr std::size_t key_count = 30'000;

int train(const JoinOptions& options) {
  const Embedding counts{
      .name = "counts", .dim = dim, .deviation = 0, .optimizer = "sgd", .settings = {{"lr", 1}}};
  Run run = join({.embeddings = {counts}}, options);
  std::vector<std::int64_t> keys(key_count);
  std::iota(keys.begin(), keys.end(), -1000);
  std::vector<float> rows(key_count * dim);
  const std::vector gradients(rows.size(), -1.F);

  for (Round& round : run.rounds()) {
    for (const int step : {0, 1}) {
      const std::string hold =
          fmt::format("hold/{}/{}/{}.{}", run.realm(), run.index(), round.number(), step);
      if (std::filesystem::exists(hold)) fmt::print(stderr, "held at {}.{}\n", round.number(), step);
      while (std::filesystem::exists(hold) && round.wanted()) run.look_up(0, keys, rows);
      run.look_up(0, keys, rows);
      round.add_row_gradients(0, keys, gradients);
      std::ignore = round.count_batch(1 + run.index());
    }
  }
  run.look_up(0, keys, rows);
  std::set<long> values;
  for (const float value : rows) values.insert(std::lround(value));
  fmt::print("the rows end on {}.\n", fmt::join(values, " and "));
  return 0;
}

}  // namespace
}  // namespace fedring

int main(int argc, char** argv) {
  // It takes fedring-trainer's arguments, in their usual order.
  return fedring::exit_status_of(
      [&] { return argc == 6 ? fedring::train({argv[1], argv[3], argv[5]}) : fedring::status_bad_input; });
}
