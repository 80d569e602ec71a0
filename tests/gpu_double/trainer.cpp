// A user's program whose tensors are on a GPU. Its rounds add up as the synthetic model's do. Files in the
// working folder control it:
//
//   one-gpu            every trainer takes the first GPU, and not the GPU of its index
//   eu-1-on-host       that trainer's tensors are on the host
//   hold/ID/ROUND.1    the trainer waits in that round for as long as the file exists
//   own-communicator   eu/0 and eu/1 keep a NCCL communicator of their own busy
#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "channels/collective/nccl/communicator.hpp"
#include "tensor/device.hpp"
#include "tensor/files/file.hpp"
#include "trainer/runtime/setup.hpp"

namespace fedring {
namespace {

constexpr std::size_t rows = 600;
constexpr std::size_t columns = 1000;
constexpr std::size_t bytes = rows * columns * sizeof(float);

/// Like DistributedDataParallel, launches NCCL kernels in an order that has nothing to do with fedring's.
void use_own_communicator(const std::shared_ptr<tensor::Device>& gpu, std::size_t rank) {
  using channels::nccl::Communicator;
  if (rank == 0) tensor::replace_file(std::filesystem::absolute("own-id"), Communicator::make_id());
  std::string id;
  while (!(std::ifstream("own-id") >> id)) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  const auto own = std::make_shared<Communicator>(gpu, std::chrono::hours(1),
                                                  std::make_shared<channels::nccl::Liveness>());
  own->connect(id, 2, rank);
  std::thread([own, gpu] {
    gpu->adopt_thread();
    const tensor::Buffer numbers = gpu->memory().take(sizeof(float));
    exit_status_of([&]() -> int {
      for (;;) own->broadcast(numbers, 0);
    });
  }).detach();
}

int train(const JoinOptions& options) {
  const job::TrainerId id = trainer::resolve(options).id;
  const int ordinal = std::filesystem::exists("one-gpu") ? 0 : static_cast<int>(id.index);
  const bool is_on_host = id.text() == "eu/1" && std::filesystem::exists("eu-1-on-host");
  const auto gpu = is_on_host ? tensor::open_host() : tensor::open_gpu(ordinal);
  const auto engine = gpu->engine();
  const tensor::Buffer weights = gpu->memory().take(2 * bytes);
  const tensor::Buffer gradient = gpu->memory().take(2 * bytes);
  const auto part = [&](const tensor::Buffer& buffer, std::size_t which) {
    Memory memory(buffer.slice(which * bytes, bytes).bytes().data(), Dtype::f32, rows * columns);
    if (which == 1) memory.strides = {1, rows};
    if (!is_on_host) memory.device = ordinal;
    return memory;
  };
  // All elements are equal, so one stands for the rest.
  const tensor::Buffer one = gpu->memory().take(sizeof(float));
  const auto set = [&](const tensor::Buffer& buffer, float value) {
    const std::array<std::uint64_t, 1> shape{2 * rows * columns};
    const std::array<std::int64_t, 1> still{0};
    engine->copy(one, tensor::Buffer::copy_of({reinterpret_cast<const char*>(&value), sizeof value}));
    engine->pack(buffer, Dtype::f32, {one.bytes().data(), Dtype::f32, shape, still}, 1, 0);
  };
  const auto get = [&](const tensor::Buffer& buffer) {
    const tensor::Buffer here = tensor::Buffer::unpooled(sizeof(float));
    engine->copy(here, buffer.slice(buffer.size() - here.size(), here.size()));
    engine->settle();
    return here.floats()[0];
  };

  if (std::filesystem::exists("own-communicator") && id.realm == "eu" && id.index < 2) {
    gpu->adopt_thread();
    use_own_communicator(gpu, id.index);
  }
  set(weights, 0);
  Run run = join({.tensors = {{"a", {rows, columns}, part(weights, 0), part(gradient, 0)},
                              {"b", {rows, columns}, part(weights, 1), part(gradient, 1)}},
                  .awaits_tensors = true},
                 options);
  run.use_stream(engine->stream());
  for (Round& round : run.rounds()) {
    const std::uint64_t samples = std::uint64_t{100} * (id.index + 1);
    round.await_tensor(1);
    if (run.pushes_gradients()) fmt::print("round {} runs on {:.3f}\n", round.number(), get(weights));
    set(gradient, -static_cast<float>(id.index + 1));
    engine->mark();  // Launches the passes that the engine has gathered.
    if (round.begin_backward(samples)) round.gradient_ready(1);
    const std::string hold = fmt::format("hold/{}/{}.1", id.text(), round.number());
    if (std::filesystem::exists(hold)) fmt::print(stderr, "held at {}.1\n", round.number());
    while (std::filesystem::exists(hold) && round.wanted())
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    if (round.count_batch(samples)) set(weights, get(weights) - get(gradient));
    engine->mark();  // Launches the passes that the engine has gathered.
  }
  return 0;
}

}  // namespace
}  // namespace fedring

int main(int argc, char** argv) {
  // The program takes fedring-trainer's arguments, in their usual order.
  return fedring::exit_status_of(
      [&] { return argc == 6 ? fedring::train({argv[1], argv[3], argv[5]}) : fedring::status_bad_input; });
}
