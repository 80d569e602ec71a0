// A user's program, for tests. Its rounds add up as the synthetic model's do, in two steps. Before a step it
// waits for as long as the file hold/ID/ROUND.STEP exists, which lets a test stop a job at a chosen phase.
// With a file nan/ID/ROUND it diverges in that round, and with a file wide/ID its tensor has another shape.
// Where a round is one step, it is held before its forward pass and after it has sent its gradient.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "trainer/runtime/setup.hpp"

namespace {

void wait_while_held(const fedring::Round& round, const std::string& id, int step) {
  const std::string file = fmt::format("hold/{}/{}.{}", id, round.number(), step);
  if (std::filesystem::exists(file)) fmt::print(stderr, "held at {}.{}\n", round.number(), step);
  while (std::filesystem::exists(file) && round.wanted())
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

void push(fedring::Round& round, const fedring::job::TrainerId& id, const std::vector<float>& weights,
          std::vector<float>& gradient, bool diverges) {
  const std::uint64_t samples = std::uint64_t{100} * (id.index + 1);
  wait_while_held(round, id.text(), 1);
  round.await_tensor(0);
  fmt::print(stderr, "round {} runs on {:.3f}\n", round.number(), weights.back());
  std::ranges::fill(gradient, -static_cast<float>(id.index + 1));
  if (diverges) gradient.back() = NAN;
  if (round.begin_backward(samples)) round.gradient_ready(0);
  wait_while_held(round, id.text(), 2);
  if (round.count_batch(samples)) throw fedring::RunError("it was told to take the aggregator's step");
}

int train(const fedring::JoinOptions& options) {
  const fedring::trainer::Setup setup = fedring::trainer::resolve(options);
  const fedring::job::TrainerId& id = setup.id;
  const std::size_t size = setup.job.steps                                ? 5000
                           : std::filesystem::exists("wide/" + id.text()) ? 1001
                                                                          : 1000;
  std::vector<float> weights(size);
  std::vector<float> gradient(size);

  fedring::Run run =
      fedring::join({.tensors = {{"w", {size}, weights, gradient}}, .awaits_tensors = true}, options);
  for (fedring::Round& round : run.rounds()) {
    const bool diverges = std::filesystem::exists(fmt::format("nan/{}/{}", id.text(), round.number()));
    fmt::print(stderr, "training in round {}\n", round.number());
    if (run.pushes_gradients()) push(round, id, weights, gradient, diverges);
    for (int step = 1; step <= 2 && !run.pushes_gradients(); ++step) {
      wait_while_held(round, id.text(), step);
      gradient.assign(size, diverges ? NAN : -0.5F * static_cast<float>(id.index + 1));
      if (!round.count_batch(std::uint64_t{50} * (id.index + 1))) continue;
      for (std::size_t i = 0; i < size; ++i) weights[i] -= gradient[i];
    }
  }
  fmt::print("final weight {:.3f}\n", weights.front());
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  // It takes fedring-trainer's arguments, in their usual order, or none.
  return fedring::exit_status_of([&] {
    return train(argc == 6 ? fedring::JoinOptions{argv[1], argv[3], argv[5]} : fedring::JoinOptions{});
  });
}
