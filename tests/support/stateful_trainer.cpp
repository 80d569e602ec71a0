// A user's program with each kind of state. In a round, its optimiser counts 1, its own state 10 and every
// other number of its local tensor 100. It dies in the round for which the file die/ROUND exists, and removes
// that file.
#include <fmt/core.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "trainer/api/run.hpp"

namespace fedring {
namespace {

auto saver_of(const std::uint64_t& count) {
  return [&count](const Model::Allocate& allocate) {
    std::memcpy(allocate(sizeof count).data(), &count, sizeof count);
  };
}

auto loader_of(std::uint64_t& count) {
  return [&count](std::span<const std::byte> saved) { std::memcpy(&count, saved.data(), sizeof count); };
}

int train() {
  std::array<float, 1> weight{};
  std::array<std::int16_t, 5> head{};
  std::uint64_t optimizer = 0;
  std::uint64_t own = 0;
  const Tensor local{
      .name = "head", .shape = {3}, .values = {head.data(), Dtype::i16, 3, {2}}, .kind = Kind::local};
  Run run = join({.tensors = {{"w", {1}, weight}, local},
                  .save_optimizer = saver_of(optimizer),
                  .load_optimizer = loader_of(optimizer),
                  .save_state = saver_of(own),
                  .load_state = loader_of(own)});
  for (Round& round : run.rounds()) {
    if (!round.count_batch(1)) continue;
    weight[0] += 1;
    optimizer += 1;
    own += 10;
    for (const std::size_t i : {0, 2, 4}) head.at(i) += 100;
    if (std::filesystem::remove(fmt::format("die/{}", round.number()))) std::_Exit(status_failed);
  }
  fmt::print("it ends on {}, {}, {} and {}.\n", optimizer, own, head[3], head[4]);
  return status_done;
}

}  // namespace
}  // namespace fedring

int main() { return fedring::exit_status_of(fedring::train); }
