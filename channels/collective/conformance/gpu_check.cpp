// fedring-gpu-check: the conformance suite on this machine's GPUs, and the NCCL back end beside NCCL alone.
#include <fmt/core.h>

#include <thread>

#include "channels/collective/conformance/suite.hpp"
#include "channels/collective/nccl/communicator.hpp"
#include "diagnostics/command_line.hpp"

namespace fedring::channels::conformance {
namespace {

using job::Backend;
using tensor::Buffer;

constexpr int warm_up = 3;

double seconds_for(int repeats, const std::function<void()>& operation) {
  for (int i = 0; i < warm_up; ++i) operation();
  const Duration began = steady_time();
  for (int i = 0; i < repeats; ++i) operation();
  return job::in_seconds(steady_time() - began) / repeats;
}

/// Times the back end and then NCCL alone. Both wait for each allreduce to end, as a training step must.
void time_allreduces(TrialMember& member, std::size_t bytes, int repeats) {
  const Buffer input = member.device()->memory().take(bytes);
  const Buffer output = member.device()->memory().take(bytes);
  member.engine().fill(input, Dtype::f32, false);
  member.engine().settle();
  member.record(
      seconds_for(repeats, [&] { member.complete(member.ring().allreduce({input, output, 0.5})); }));

  member.device()->adopt_thread();
  nccl::Communicator bare(member.device(), member.trial().patience, std::make_shared<nccl::Liveness>());
  const std::string id = member.rank() == 0 ? nccl::Communicator::make_id() : "";
  bare.connect(member.complete(member.ring().exchange(id)).records.front(), member.size(), member.rank());
  member.record(seconds_for(repeats, [&] {
    const nccl::Library& nccl = nccl::Library::get();
    ncclResult_t state =
        nccl.allreduce(input.bytes().data(), output.bytes().data(), bytes / sizeof(float), ncclFloat32,
                       ncclSum, bare.handle(), static_cast<cudaStream_t>(bare.engine().stream()));
    while (state == ncclInProgress) nccl.state(bare.handle(), &state);
    if (state != ncclSuccess) throw RunError(nccl.error_string(state));
    for (const tensor::Marker end = bare.engine().mark(); !end->passed();) std::this_thread::yield();
  }));
  member.meet();
  bare.abort();
}

/// Times a gradient's weighted pack with its finite check, and then a plain copy of as many bytes.
void time_kernel(TrialMember& member, std::size_t bytes) {
  constexpr int passes = 8;
  tensor::Engine& engine = member.engine();
  const Buffer input = member.device()->memory().take(bytes);
  const Buffer output = member.device()->memory().take(bytes);
  engine.fill(input, Dtype::f32, false);
  const auto record = [&](const std::function<void()>& pass) {
    const auto queue = [&] {
      for (int i = 0; i < passes; ++i) {
        pass();
        engine.mark();
      }
      engine.settle();
    };
    member.record(seconds_for(2, queue) / passes);
  };
  record([&] { engine.pack(output, Dtype::f32, tensor::Flat(input.bytes(), Dtype::f32), 0.5, 1); });
  record([&] { engine.copy(output, input); });
}

/// Lists the GPUs and returns their number. A child does that, as a process that has opened a GPU cannot
/// fork.
std::size_t list_gpus() {
  const auto look = [](TrialMember& member) {
    member.record(tensor::count_gpus());
    for (int gpu = 0; gpu < tensor::count_gpus(); ++gpu)
      fmt::print("device {}: {}\n", gpu, tensor::open_gpu(gpu)->name());
    nccl::Library::get();
  };
  try {
    return static_cast<std::size_t>(run_ranks({}, look).front());
  } catch (const RunError& error) {
    const std::string_view text = error.what();
    throw InputError(std::string(text.substr(text.find(": ") + 2)));
  }
}

int run(int argc, char** argv) {
  CLI::App app("Checks fedring's kernels and rings on this machine's GPUs. It needs no broker.",
               "fedring-gpu-check");
  std::vector<std::size_t> sizes{1, 2, 3, 4, 8};
  std::size_t megabytes = 256;
  app.add_option("--ranks", sizes, "The sizes of ring to check (default: 1 2 3 4 8)")
      ->check(CLI::Range(1, 64));
  app.add_option("--megabytes", megabytes, "The largest allreduce to time (default: 256)")
      ->check(CLI::Range(1, 16384));
  if (!parse_command_line(app, argc, argv)) return status_done;

  std::setvbuf(stdout, nullptr, _IONBF, 0);  // Ranks are forks, and a check that hangs is killed.
  const std::size_t gpus = list_gpus();
  const auto check = [](const std::string& what, const Trial& trial, void (*checks)(TrialMember&)) {
    fmt::print("{}: ", what);
    run_ranks(trial, checks);
    fmt::print("passed\n");
  };
  check("kernels", {.on_gpu = true}, check_passes);
  for (const std::size_t size : sizes)
    check(fmt::format("NCCL, {} ranks{}", size, size > gpus ? " sharing GPUs" : ""),
          {Backend::nccl, size, true}, check_collective);
  check("shared memory from GPU buffers, 3 ranks", {Backend::shm, 3, true}, check_collective);

  const auto pass =
      run_ranks({.on_gpu = true}, [&](TrialMember& member) { time_kernel(member, megabytes << 20U); });
  fmt::print("pack of {} MiB: {:.3f} ms, and {:.3f} ms by a plain copy ({:.2f} times)\n", megabytes,
             1000 * pass[0], 1000 * pass[1], pass[0] / pass[1]);

  const std::size_t size =
      std::clamp<std::size_t>(gpus, 2, std::max<std::size_t>(std::ranges::max(sizes), 2));
  for (const std::size_t bytes : {std::size_t{1} << 20U, megabytes << 20U}) {
    const int repeats = bytes > std::size_t{1} << 20U ? 10 : 50;
    const auto times = run_ranks({Backend::nccl, size, true},
                                 [&](TrialMember& member) { time_allreduces(member, bytes, repeats); });
    fmt::print(
        "allreduce of {} MiB, {} ranks: {:.3f} ms ({:.1f} GB/s), and {:.3f} ms by ncclAllReduce alone "
        "({:.2f} times)\n",
        bytes >> 20U, size, 1000 * times[0], static_cast<double>(bytes) / times[0] / 1e9, 1000 * times[1],
        times[0] / times[1]);
  }
  return status_done;
}

}  // namespace
}  // namespace fedring::channels::conformance

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::channels::conformance::run(argc, argv); });
}
