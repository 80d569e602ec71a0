// Fills one table with 10 million rows of 32 numbers, a round at a time, with the optimiser that is named.
// Prints the bytes of its values and slots, and the peak memory of the whole process. embeddings.py runs it.
#include "table/table.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include "diagnostics/error.hpp"

namespace fedring::bench {
namespace {

constexpr std::size_t dim = 32;
constexpr std::size_t rounds = 500;
constexpr std::size_t rows_in_a_round = 20'000;

std::vector<table::Key> keys_of(std::size_t round) {
  std::vector<table::Key> keys;
  keys.reserve(rows_in_a_round);
  for (std::size_t i = 0; i < rows_in_a_round; ++i)
    keys.push_back(std::bit_cast<table::Key>(table::scramble(round * rows_in_a_round + i)));
  return keys;
}

int measure(const std::string& optimizer) {
  const job::TableSpec spec{.optimizer = optimizer};
  if (const auto fault = job::fault_in(spec)) throw InputError("the table " + *fault);
  const table::Schema schema({{.name = "rows", .shape = {dim}, .kind = "table", .table = spec}}, 0);
  table::Table table(schema.forms.front(), schema.rules.front());
  const std::vector gradients(rows_in_a_round * dim, -1.F);
  for (std::size_t round = 0; round < rounds; ++round) {
    table.step(table::gradient_of(table::unique(keys_of(round)), gradients, dim), round);
    const table::Rows changes = table.changes();
    table.discard();
    table.store(changes);
  }
  for (std::size_t round = 0; round < rounds; ++round) {
    if (!std::ranges::all_of(table.look_up({.keys = keys_of(round)}).words,
                             [](float value) { return value > 0; }))
      throw RunError("a row is missing");
  }
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  fmt::print("{} {}\n", table.size() * schema.forms.front().numbers() * sizeof(float),
             usage.ru_maxrss * 1024);
  return status_done;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::bench::measure(argc > 1 ? argv[1] : "adagrad"); });
}
