// One rank of bench-allreduce's comparison with OpenMPI. It runs fedring's ring too, in turns, since the
// latency between two cores of a virtual machine changes from one process to the next by more than the
// contenders differ.
//
// Usage: bench-allreduce-mpi BYTES shm|tcp. Each line of output has the seconds of fedring, OpenMPI, and
// OpenMPI in place.
#include <fmt/core.h>
#include <mpi.h>

#include <array>

#include "bench/programs/allreduce_timing.hpp"
#include "channels/collective/backends.hpp"

namespace fedring::bench {
namespace {

using tensor::Buffer;

channels::Formation formation_of(std::uint16_t own_port, int rank, int size, job::Backend backend) {
  std::vector<std::uint16_t> ports(size);
  MPI_Allgather(&own_port, 1, MPI_UINT16_T, ports.data(), 1, MPI_UINT16_T, MPI_COMM_WORLD);
  channels::Formation formation{.view = 1,
                                .rank = static_cast<std::size_t>(rank),
                                .hosts = std::vector<std::string>(size),
                                .backend = backend};
  for (const std::uint16_t port : ports) formation.addresses.push_back({"127.0.0.1", port});
  return formation;
}

int run(std::size_t bytes, job::Backend backend) {
  int rank = 0;
  int size = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  channels::Loop loop;
  channels::Backends backends(loop, {channels::job_tag("bench"), {"127.0.0.1", 0}, std::chrono::seconds(60)},
                              nullptr, {});
  const auto ring = backends.form(formation_of(backends.address().port, rank, size, backend));

  const Buffer input = Buffer::unpooled(bytes);
  const Buffer output = Buffer::unpooled(bytes);
  const auto ours = [&] {
    ring->allreduce({input, output}).then([&](const channels::Outcome& outcome) {
      if (outcome.failure) throw RunError(outcome.failure->cause);
      loop.stop();
    });
    loop.run();
  };
  const auto mpi_from = [&](const void* source) {
    MPI_Allreduce(source, output.floats().data(), static_cast<int>(output.floats().size()), MPI_FLOAT,
                  MPI_SUM, MPI_COMM_WORLD);
  };
  const std::array<std::function<void()>, 3> contenders{ours, [&] { mpi_from(input.floats().data()); },
                                                        [&] { mpi_from(MPI_IN_PLACE); }};
  std::ranges::fill(input.floats(), 1);
  for (const auto& allreduce : contenders) {
    std::ranges::fill(output.floats(), 1);
    allreduce();
    require_all(output.floats(), static_cast<float>(size));
  }
  std::ranges::fill(input.floats(), 0);  // So that sums in place do not grow.
  for (int batch = 0; batch < batches; ++batch) {
    std::string line = "seconds";
    for (const auto& allreduce : contenders) line += fmt::format(" {}", time_batch(bytes, allreduce));
    if (rank == 0) fmt::print("{}\n", line);
  }
  return MPI_Finalize();
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  using fedring::job::Backend;
  return fedring::exit_status_of([&] {
    if (argc != 3) return fedring::status_bad_input;
    return fedring::bench::run(std::stoul(argv[1]),
                               argv[2] == std::string("shm") ? Backend::shm : Backend::tcp);
  });
}
