// A worker that sleeps where a network would compute. Every gradient is -1, so with a learning rate of 1 it
// can check the weights of each step.
//
// Usage: bench-sleeper MODEL SHRINK COMPUTE_S [SLOWNESS of worker 0]
#include <fmt/core.h>

#include <cmath>
#include <ranges>
#include <thread>

#include "bench/programs/layers.hpp"
#include "trainer/api/run.hpp"

namespace fedring::bench {
namespace {

class Sleeper {
 public:
  explicit Sleeper(std::vector<Layer> layers) : layers_(std::move(layers)) {
    for (const Layer& layer : layers_) {
      for (const std::uint64_t elements : layer.tensors) {
        values_.emplace_back(elements);
        gradients_.emplace_back(elements, -1);
      }
    }
  }

  Model model() {
    Model model{.awaits_tensors = true};
    for (std::size_t i = 0; i < values_.size(); ++i)
      model.tensors.push_back({fmt::format("tensor.{}", i), {values_[i].size()}, values_[i], gradients_[i]});
    return model;
  }

  void step(Round& round, double slowness) {
    const auto compute = [=](double seconds) {
      std::this_thread::sleep_for(std::chrono::duration<double>(slowness * seconds));
    };
    std::size_t tensor = 0;
    for (const Layer& layer : layers_) {
      for (std::size_t i = 0; i < layer.tensors.size(); ++i) round.await_tensor(tensor++);
      compute(layer.forward_s);
    }
    const bool overlaps = round.begin_backward(1);
    for (const Layer& layer : std::views::reverse(layers_)) {
      compute(2 * layer.forward_s);
      for (std::size_t i = 0; overlaps && i < layer.tensors.size(); ++i) round.gradient_ready(--tensor);
    }
    std::ignore = round.count_batch(1);
    if (round.wanted()) check(static_cast<float>(round.number() - 1));
  }

 private:
  void check(float steps) const {
    constexpr std::size_t stride = 10'007;
    for (const std::vector<float>& values : values_) {
      for (std::size_t i = 0; i < values.size(); i += stride) {
        if (!(std::abs(values[i] - steps) < 0.1))
          throw RunError(fmt::format("a weight is {} after {} steps", values[i], steps));
      }
    }
  }

  std::vector<Layer> layers_;
  std::vector<std::vector<float>> values_;
  std::vector<std::vector<float>> gradients_;
};

int train(const std::vector<std::string>& arguments) {
  Sleeper sleeper(layers_of(arguments.at(0), std::stoull(arguments.at(1)), std::stod(arguments.at(2))));
  Run run = join(sleeper.model());
  const double slowness = arguments.size() > 3 && run.index() == 0 ? std::stod(arguments[3]) : 1;
  for (Round& round : run.rounds()) sleeper.step(round, slowness);
  return status_done;
}

}  // namespace
}  // namespace fedring::bench

int main(int argc, char** argv) {
  return fedring::exit_status_of([&] { return fedring::bench::train({argv + 1, argv + argc}); });
}
