// One rank of OpenMPI's part in bench-allreduce. Usage: bench-allreduce-mpi BYTES in-place|apart
#include <fmt/core.h>
#include <mpi.h>

#include "bench/allreduce_timing.hpp"
#include "diagnostics/error.hpp"
#include "tensor/buffer.hpp"

namespace fedring::bench {
namespace {

int run(std::size_t bytes, bool in_place) {
  int rank = 0;
  int size = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  // It gets the same huge pages as the others.
  const tensor::Buffer output = tensor::Buffer::unpooled(bytes);
  const tensor::Buffer input = in_place ? output : tensor::Buffer::unpooled(bytes);
  const auto allreduce = [&] {
    MPI_Allreduce(in_place ? MPI_IN_PLACE : input.floats().data(), output.floats().data(),
                  static_cast<int>(output.floats().size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  };
  std::ranges::fill(input.floats(), 0);
  for (const double seconds : time_batches(bytes, allreduce)) {
    if (rank == 0) fmt::print("seconds {}\n", seconds);
  }
  std::ranges::fill(input.floats(), 1);
  allreduce();
  require_all(output.floats(), static_cast<float>(size));
  return MPI_Finalize();
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] {
    return argc == 3 ? fedring::bench::run(std::stoul(argv[1]), argv[2] == std::string("in-place"))
                     : fedring::status_bad_input;
  });
}
