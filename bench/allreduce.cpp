// Times allreduces on each of the host's back ends beside OpenMPI and Gloo, and packed gradients beside one
// flat buffer. Exits with status 1 if a ratio with 2 ranks misses its target.
//
// Usage: bench-allreduce [RANKS ...], by default 2 and 4.
#include <fmt/core.h>
#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#include <sched.h>
#include <unistd.h>

#include <map>
#include <sstream>
#include <thread>

#include "bench/allreduce_timing.hpp"
#include "channels/conformance/ranks.hpp"
#include "orchestrator/child.hpp"
#include "trainer/formats.hpp"

namespace fedring::bench {
namespace {

namespace fs = std::filesystem;
using channels::conformance::Rank;
using channels::conformance::run_ranks;
using job::Backend;
using tensor::Buffer;
using Sections = std::vector<tensor::Section>;

constexpr int passes = 9;  // On a virtual machine the time between two cores changes from one to the next.
constexpr std::size_t mebibyte = std::size_t{1} << 20U;

std::vector<tensor::Spec> resnet50() {
  std::vector<tensor::Spec> specs{{"fc.weight", Dtype::f32, {1000, 2048}}, {"fc.bias", Dtype::f32, {1000}}};
  const auto add_convolution = [&](const std::string& name, std::uint64_t out, std::uint64_t in,
                                   std::uint64_t kernel) {
    specs.push_back({name + ".weight", Dtype::f32, {out, in, kernel, kernel}});
    specs.push_back({name + ".norm.weight", Dtype::f32, {out}});
    specs.push_back({name + ".norm.bias", Dtype::f32, {out}});
  };
  add_convolution("conv", 64, 3, 7);
  std::uint64_t in = 64;
  for (const auto& [width, blocks] : std::map<std::uint64_t, int>{{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block, in = 4 * width) {
      const std::string name = fmt::format("layer{}.{}.", width, block);
      add_convolution(name + "1", width, in, 1);
      add_convolution(name + "2", width, width, 3);
      add_convolution(name + "3", 4 * width, width, 1);
      if (block == 0) add_convolution(name + "downsample", 4 * width, in, 1);
    }
  }
  return specs;
}

/// As mpirun does, where there are enough. Gloo's ranks have two threads each, and are left free.
void bind_to_a_core(Rank& rank) {
  const channels::Cores cores = channels::usable_cores();
  if (cores.count() < rank.size()) return;
  cpu_set_t one{};
  for (std::size_t core = 0, seen = 0; core < cores.size(); ++core) {
    if (cores[core] && seen++ == rank.rank()) CPU_SET(core, &one);
  }
  ::sched_setaffinity(0, sizeof one, &one);
}

std::vector<double> time_ours(Backend backend, std::size_t ranks, const Sections& buckets) {
  return run_ranks({backend, ranks}, [&](Rank& rank) {
    bind_to_a_core(rank);
    const std::size_t bytes = buckets.back().offset + buckets.back().bytes;
    const channels::Reduction whole{Buffer::unpooled(bytes), Buffer::unpooled(bytes),
                                    1 / static_cast<double>(ranks)};
    std::ranges::fill(whole.input.floats(), static_cast<float>(rank.rank()));
    const auto allreduce = [&] {
      std::optional<channels::Handle> last;
      for (const tensor::Section& bucket : buckets)
        last = rank.ring().allreduce(whole.slice(bucket.offset, bucket.bytes));
      rank.complete(last.value());
    };
    for (const double seconds : time_batches(bytes, allreduce)) rank.record(seconds);
    require_all(whole.output.floats(), static_cast<float>(ranks - 1) / 2);
  });
}

std::vector<double> time_gloo(std::size_t ranks, std::size_t bytes, const fs::path& folder) {
  fs::remove_all(folder / "gloo");
  fs::create_directory(folder / "gloo");
  return run_ranks({Backend::tcp, ranks}, [&](Rank& rank) {
    gloo::rendezvous::FileStore store(folder / "gloo");
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    const auto context =
        std::make_shared<gloo::rendezvous::Context>(static_cast<int>(rank.rank()), static_cast<int>(ranks));
    context->connectFullMesh(store, device);
    const Buffer values = Buffer::unpooled(bytes);
    const auto allreduce = [&] {
      gloo::AllreduceOptions options(context);
      options.setOutput(values.floats().data(), values.floats().size());  // In place, as PyTorch uses it.
      options.setReduceFunction(
          static_cast<void (*)(void*, const void*, const void*, std::size_t)>(gloo::sum<float>));
      gloo::allreduce(options);
    };
    std::ranges::fill(values.floats(), 0);
    for (const double seconds : time_batches(bytes, allreduce)) rank.record(seconds);
    std::ranges::fill(values.floats(), 1);
    allreduce();
    require_all(values.floats(), static_cast<float>(ranks));
    rank.meet();
  });
}

std::vector<double> time_mpi(const std::string& transport, bool in_place, std::size_t ranks,
                             std::size_t bytes, const fs::path& folder) {
  orchestrator::Child run({{"mpirun",
                            "--allow-run-as-root",
                            "--oversubscribe",
                            "-n",
                            std::to_string(ranks),
                            "--mca",
                            "pml",
                            "ob1",
                            "--mca",
                            "btl",
                            transport + ",self",
                            "--mca",
                            "btl_tcp_if_include",
                            "lo",
                            "--mca",
                            "oob_tcp_if_include",
                            "lo",
                            folder.parent_path() / "bin/bench-allreduce-mpi",
                            std::to_string(bytes),
                            in_place ? "in-place" : "apart"},
                           folder / "mpi.log",
                           {{"MALLOC_MMAP_MAX_", "0"}, {"MALLOC_TRIM_THRESHOLD_", "2000000000"}}});
  while (!run.ending()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::vector<double> times;
  std::istringstream lines(run.output());
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("seconds ")) times.push_back(std::stod(line.substr(line.find(' '))));
  }
  if (!run.ending().value().clean() || times.empty()) throw RunError(run.output());
  return times;
}

/// Takes turns between the contenders, prints them, and gives their medians.
std::map<std::string, double> race(
    const std::string& title, const std::map<std::string, std::function<std::vector<double>()>>& contenders) {
  std::map<std::string, std::vector<double>> times;
  for (int pass = 0; pass < passes; ++pass) {
    for (const auto& [name, time] : contenders) std::ranges::copy(time(), std::back_inserter(times[name]));
  }
  fmt::print("{}\n", title);
  std::map<std::string, double> medians;
  for (auto& [name, all] : times) {
    std::ranges::sort(all);
    medians[name] = all[all.size() / 2];
    fmt::print("  {:<34}{:9.3f} ms  (quartiles {:.3f} and {:.3f})\n", name, 1000 * medians[name],
               1000 * all[all.size() / 4], 1000 * all[all.size() * 3 / 4]);
  }
  return medians;
}

bool judge(const char* what, double ratio, double least) {
  fmt::print("  {} is {:.2f} times as fast; the target is {:.2f}\n", what, ratio, least);
  return ratio >= least;
}

bool against_peers(std::size_t ranks, std::size_t bytes, const fs::path& folder) {
  const Sections flat{{.bytes = bytes}};
  auto time = race(
      fmt::format("{} MiB, {} ranks", bytes / mebibyte, ranks),
      {{"fedring, shared memory", [&] { return time_ours(Backend::shm, ranks, flat); }},
       {"fedring, TCP", [&] { return time_ours(Backend::tcp, ranks, flat); }},
       {"OpenMPI, shared memory", [&] { return time_mpi("vader", false, ranks, bytes, folder); }},
       {"OpenMPI, shared memory, in place", [&] { return time_mpi("vader", true, ranks, bytes, folder); }},
       {"OpenMPI, TCP", [&] { return time_mpi("tcp", false, ranks, bytes, folder); }},
       {"OpenMPI, TCP, in place", [&] { return time_mpi("tcp", true, ranks, bytes, folder); }},
       {"Gloo, in place", [&] { return time_gloo(ranks, bytes, folder); }}});
  const double shared = std::min(time["OpenMPI, shared memory"], time["OpenMPI, shared memory, in place"]);
  const double tcp = std::min({time["OpenMPI, TCP"], time["OpenMPI, TCP, in place"], time["Gloo, in place"]});
  const bool shared_holds =
      judge("against the best peer, shared memory", shared / time["fedring, shared memory"], 1);
  return judge("against the best peer, TCP", tcp / time["fedring, TCP"], 1) && shared_holds;
}

bool packing(std::size_t ranks) {
  const Sections packed = trainer::Formats(resnet50(), {}).gradient_buckets;
  const Sections flat{{.bytes = packed.back().offset + packed.back().bytes}};
  bool holds = true;
  for (const Backend backend : {Backend::shm, Backend::tcp}) {
    auto time = race(fmt::format("ResNet-50's {} gradients in {} buckets, {} ranks, {}", resnet50().size(),
                                 packed.size(), ranks, job::name_of(backend)),
                     {{"packed", [&] { return time_ours(backend, ranks, packed); }},
                      {"flat", [&] { return time_ours(backend, ranks, flat); }}});
    holds &= judge("packed", time["flat"] / time["packed"], 1 / 1.15);
  }
  std::vector<tensor::Spec> small(1000, {.shape = {256}});
  for (std::size_t i = 0; i < small.size(); ++i) small[i].name = std::to_string(i);
  const auto with = [&](const job::RingSettings& settings) {
    return [ranks, buckets = trainer::Formats(small, settings).gradient_buckets] {
      return time_ours(Backend::tcp, ranks, buckets);
    };
  };
  auto time = race(fmt::format("1,000 gradients of 1 KiB, {} ranks, tcp", ranks),
                   {{"packed", with({})}, {"one by one", with({.small_bytes = 0})}});
  return judge("packed", time["one by one"] / time["packed"], 10) && holds;
}

int run(int argc, char** argv) {
  std::vector<std::size_t> sizes;
  for (const char* word : std::span(argv, argc).subspan(1)) sizes.push_back(std::stoul(word));
  if (sizes.empty()) sizes = {2, 4};
  const fs::path folder =
      fs::read_symlink("/proc/self/exe").parent_path().parent_path() / fmt::format("bench-{}", ::getpid());
  fs::create_directory(folder);
  bool holds = true;
  for (const std::size_t ranks : sizes) {
    for (const std::size_t bytes : {mebibyte, 64 * mebibyte})
      holds &= against_peers(ranks, bytes, folder) || ranks != 2;
    holds &= packing(ranks) || ranks != 2;
  }
  fs::remove_all(folder);
  return holds ? status_done : status_failed;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::bench::run(argc, argv); });
}
