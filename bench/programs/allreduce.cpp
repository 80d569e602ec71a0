// Times allreduces on each of the host's back ends beside OpenMPI and Gloo, and packed gradients beside one
// flat buffer. Exits with status 1 if a ratio misses its target.
//
// Usage: bench-allreduce [RANKS ...], by default 2 and 4.
#include <fmt/core.h>
#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#include <unistd.h>

#include <limits>
#include <list>
#include <map>
#include <numeric>
#include <sstream>
#include <thread>

#include "bench/programs/allreduce_timing.hpp"
#include "channels/collective/conformance/ranks.hpp"
#include "orchestrator/run/child.hpp"
#include "trainer/model/formats.hpp"

namespace fedring::bench {
namespace {

namespace fs = std::filesystem;
using channels::conformance::run_ranks;
using channels::conformance::TrialMember;
using job::Backend;
using tensor::Buffer;
/// For each contender, its time in each turn.
using Turns = std::vector<std::vector<double>>;
using Sections = std::vector<tensor::Section>;

constexpr int passes = 5;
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

/// Takes turns between ways of cutting one buffer, in the same processes.
Turns time_packings(Backend backend, std::size_t ranks, const std::vector<Sections>& packings) {
  const std::size_t bytes = packings.front().back().offset + packings.front().back().bytes;
  const std::vector<double> times = run_ranks({backend, ranks}, [&](TrialMember& member) {
    const channels::Reduction whole{Buffer::unpooled(bytes), Buffer::unpooled(bytes),
                                    1 / static_cast<double>(ranks)};
    std::ranges::fill(whole.input.floats(), static_cast<float>(member.rank()));
    for (std::size_t turn = 0; turn < 3 * packings.size() * batches; ++turn) {
      std::ranges::fill(whole.output.floats(), 0);
      member.record(time_batch(bytes, [&] {
        std::optional<channels::Handle> last;
        for (const tensor::Section& bucket : packings[turn % packings.size()])
          last = member.ring().allreduce(whole.slice(bucket.offset, bucket.bytes));
        member.complete(last.value());
      }));
      require_all(whole.output.floats(), static_cast<float>(ranks - 1) / 2);
    }
  });
  Turns turns(packings.size());
  for (std::size_t turn = 0; turn < times.size(); ++turn) turns[turn % turns.size()].push_back(times[turn]);
  return turns;
}

std::vector<double> time_gloo(std::size_t ranks, std::size_t bytes, const fs::path& folder) {
  fs::remove_all(folder / "gloo");
  fs::create_directory(folder / "gloo");
  return run_ranks({Backend::tcp, ranks}, [&](TrialMember& member) {
    gloo::rendezvous::FileStore store(folder / "gloo");
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    const auto context =
        std::make_shared<gloo::rendezvous::Context>(static_cast<int>(member.rank()), static_cast<int>(ranks));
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
    for (int batch = 0; batch < batches; ++batch) member.record(time_batch(bytes, allreduce));
    std::ranges::fill(values.floats(), 1);
    allreduce();
    require_all(values.floats(), static_cast<float>(ranks));
    member.meet();
  });
}

/// Adds to the turns of fedring, OpenMPI, and OpenMPI in place.
void time_beside_mpi(Backend backend, std::size_t ranks, std::size_t bytes, const fs::path& folder,
                     Turns& turns) {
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
                            backend == Backend::shm ? "vader,self" : "tcp,self",
                            "--mca",
                            "btl_tcp_if_include",
                            "lo",
                            "--mca",
                            "oob_tcp_if_include",
                            "lo",
                            folder.parent_path() / "bin/bench-allreduce-mpi",
                            std::to_string(bytes),
                            job::name_of(backend)},
                           folder / "mpi.log",
                           {{"MALLOC_MMAP_MAX_", "0"}, {"MALLOC_TRIM_THRESHOLD_", "2000000000"}}});
  while (!run.exit_status()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  if (!run.exit_status().value().clean()) throw RunError(run.output());
  std::istringstream words(run.output());
  for (std::string word; words >> word;) {
    if (word != "seconds") continue;
    for (std::vector<double>& times : turns) words >> times.emplace_back();
  }
}

double quartile(std::vector<double> values, std::size_t which) {
  std::ranges::sort(values);
  return values.at(values.size() * which / 4);
}

void show(const char* name, const std::vector<double>& times) {
  fmt::print("  {:<20}{:9.3f} ms  (quartiles {:.3f} and {:.3f})\n", name, 1000 * quartile(times, 2),
             1000 * quartile(times, 1), 1000 * quartile(times, 3));
}

/// Prints the times, and judges the first contender by its median ratio, turn by turn, to the best of the
/// others.
bool judge(const std::string& title, const std::vector<const char*>& names, const Turns& turns,
           double least) {
  fmt::print("{}\n", title);
  double speedup = std::numeric_limits<double>::infinity();
  for (std::size_t each = 0; each < turns.size(); ++each) {
    show(names[each], turns[each]);
    std::vector<double> ratios(turns[each].size());
    std::ranges::transform(turns[each], turns.front(), ratios.begin(), std::divides{});
    if (each > 0) speedup = std::min(speedup, quartile(ratios, 2));
  }
  fmt::print("  {} is {:.2f} times as fast; the target is {:.2f}\n", names.front(), speedup, least);
  return speedup >= least;
}

bool against_peers(Backend backend, std::size_t ranks, std::size_t bytes, const fs::path& folder) {
  Turns turns(3);
  std::vector<double> gloo;
  for (int pass = 0; pass < passes; ++pass) {
    time_beside_mpi(backend, ranks, bytes, folder, turns);
    if (backend == Backend::tcp) std::ranges::copy(time_gloo(ranks, bytes, folder), std::back_inserter(gloo));
  }
  if (!gloo.empty()) turns.push_back(gloo);
  return judge(fmt::format("{} MiB, {} ranks, {}", bytes / mebibyte, ranks, job::name_of(backend)),
               {"fedring", "OpenMPI", "OpenMPI in place", "Gloo in place"}, turns, ranks == 2 ? 1.2 : 1);
}

Sections gradient_buckets_of(const std::vector<tensor::Spec>& specs, const job::RingSettings& ring) {
  std::list<std::vector<float>> values;
  std::vector<Tensor> tensors;
  tensors.reserve(specs.size());
  for (const tensor::Spec& spec : specs)
    tensors.push_back({spec.name, spec.shape,
                       values.emplace_back(std::reduce(spec.shape.begin(), spec.shape.end(), std::uint64_t{1},
                                                       std::multiplies{}))});
  return trainer::Formats({std::move(tensors), {}}, ring, 0).gradient_buckets;
}

bool resnet_against_flat(Backend backend, std::size_t ranks) {
  const Sections packed = gradient_buckets_of(resnet50(), {});
  const Sections flat{{.bytes = packed.back().offset + packed.back().bytes}};
  return judge(fmt::format("ResNet-50's {} gradients in {} buckets, {} ranks, {}", resnet50().size(),
                           packed.size(), ranks, job::name_of(backend)),
               {"packed", "flat"}, time_packings(backend, ranks, {packed, flat}), 1 / 1.15);
}

bool packed_against_one_by_one(std::size_t ranks) {
  std::vector<tensor::Spec> small(1000, {.shape = {256}});
  for (std::size_t i = 0; i < small.size(); ++i) small[i].name = std::to_string(i);
  const std::vector packings{gradient_buckets_of(small, {}), gradient_buckets_of(small, {.small_bytes = 0})};
  return judge(fmt::format("1,000 gradients of 1 KiB, {} ranks, tcp", ranks), {"packed", "one by one"},
               time_packings(Backend::tcp, ranks, packings), 10);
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
    holds &= packed_against_one_by_one(ranks);
    for (const Backend backend : {Backend::shm, Backend::tcp}) {
      for (const std::size_t bytes : {mebibyte, 64 * mebibyte})
        holds &= against_peers(backend, ranks, bytes, folder);
      holds &= resnet_against_flat(backend, ranks);
    }
  }
  fs::remove_all(folder);
  return holds ? status_done : status_failed;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::bench::run(argc, argv); });
}
