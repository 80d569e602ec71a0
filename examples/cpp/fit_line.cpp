// Fits y = 2x + 1 by gradient descent. Each trainer sees only a stretch of the line.
#include <array>
#include <fedring/fedring.hpp>
#include <iostream>

namespace {

constexpr int samples = 10;

/// Returns the mean squared error on the stretch that begins at `from`.
double backpropagate(const std::array<double, 2>& line, double from, std::array<double, 2>& gradient) {
  gradient = {};
  double loss = 0;
  for (int i = 0; i < samples; ++i) {
    const double x = from + static_cast<double>(i) / samples;
    const double error = line[0] * x + line[1] - (2 * x + 1);
    gradient[0] += 2 * error * x / samples;
    gradient[1] += 2 * error / samples;
    loss += error * error / samples;
  }
  return loss;
}

int train() {
  std::array<double, 2> line{};
  std::array<double, 2> gradient{};
  fedring::Run run = fedring::join({.tensors = {{"line", {2}, line, gradient}}});

  const double from = run.index() % 2 == 0 ? -1 : 0;
  for (fedring::Round& round : run.rounds()) {  // `line` holds the global model here.
    for (int step = 0; step < 20; ++step) {
      round.report("loss", backpropagate(line, from, gradient));
      if (!round.count_batch(samples)) continue;
      line[0] -= 0.2 * gradient[0];
      line[1] -= 0.2 * gradient[1];
    }
  }
  std::cout << "y = " << line[0] << " x + " << line[1] << '\n';
  return 0;
}

}  // namespace

int main() { return fedring::exit_status_of(train); }
