// A user's program with one tensor on a GPU, and nothing else there. Its argument is the tensor's size in MB.
// In each round it adds its index plus 1 to every element, with the weight 1.
#include <tuple>

#include "tensor/device.hpp"
#include "trainer/runtime/setup.hpp"

namespace fedring {
namespace {

int train(std::size_t bytes) {
  const job::TrainerId id = trainer::resolve({}).id;
  const auto gpu = tensor::open_gpu(static_cast<int>(id.index));
  const auto engine = gpu->engine();
  const tensor::Buffer weights = gpu->memory().take(bytes);
  const tensor::Buffer one = gpu->staging().take(sizeof(float));
  const tensor::Buffer one_on_gpu = gpu->memory().take(sizeof(float));
  const std::array<std::uint64_t, 1> shape{bytes / sizeof(float)};
  const auto fill_with = [&](float value) {
    const std::array<std::int64_t, 1> still{0};
    one.floats()[0] = value;
    engine->copy(one_on_gpu, one);
    engine->pack(weights, Dtype::f32, {one_on_gpu.bytes().data(), Dtype::f32, shape, still}, 1, 0);
    engine->settle();
  };

  fill_with(0);
  Memory memory(weights.bytes().data(), Dtype::f32, shape.front());
  memory.device = static_cast<int>(id.index);
  Run run = join({.tensors = {{"w", {shape.front()}, memory}}});
  run.use_stream(engine->stream());
  for (Round& round : run.rounds()) {
    engine->copy(one, weights.slice(bytes - sizeof(float), sizeof(float)));
    engine->settle();
    fill_with(one.floats()[0] + static_cast<float>(id.index + 1));
    std::ignore = round.count_batch(1);
  }
  return 0;
}

}  // namespace
}  // namespace fedring

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] {
    return argc == 2 ? fedring::train(std::stoull(argv[1]) * 1'000'000) : fedring::status_bad_input;
  });
}
