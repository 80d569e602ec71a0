// Linear layers with ReLU between them, under mean cross-entropy. It runs on the calling thread alone, so its
// bits do not depend on the number of cores.
#pragma once

#include <span>
#include <vector>

#include "job/tensors.hpp"
#include "trainer/api/run.hpp"
#include "trainer/builtin/dataset.hpp"

namespace fedring::builtin {

class Mlp {
 public:
  /// Is told how a pass gets on. Tensors go by their place.
  struct Watch {
    std::function<void(std::size_t)> needs;     ///< Before the forward pass uses it.
    std::function<void()> turns;                ///< Before the backward pass that completes the gradient.
    std::function<void(std::size_t)> finishes;  ///< Once it has its gradient.
  };

  /// `tensors` is a weight [out, in] and a bias for each layer. They start as PyTorch's nn.Linear does:
  /// uniform within 1/sqrt(in).
  Mlp(const job::Tensors& tensors, std::uint64_t seed);
  Mlp(Mlp&&) = delete;

  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }
  /// All tensors, end to end.
  std::span<float> values() { return values_; }
  std::span<float> gradient() { return gradient_; }

  /// Sets the gradient of the mean loss over these rows. Returns the sum of their losses.
  double backpropagate(const Dataset& data, std::span<const std::uint32_t> rows,
                       const Watch* watch = nullptr);
  /// "loss" and "accuracy".
  Evaluation evaluate(const Dataset& data);

 private:
  struct Part {
    std::span<float> values;
    std::span<float> gradient;
  };
  struct Layer {
    int in = 0;
    int out = 0;
    Part weight;
    Part bias;
    std::vector<float> input;  // [rows, in]
  };
  struct Score {
    double loss = 0;
    std::size_t correct = 0;
  };

  /// Leaves each row's class probabilities in `output_`.
  Score forward(const Dataset& data, std::span<const std::uint32_t> rows, const Watch* watch);
  /// Takes the loss's gradient from `output_`, and adds to the tensors'.
  void backward(int rows, const Watch* watch);

  std::vector<float> values_;
  std::vector<float> gradient_;
  std::vector<Tensor> tensors_;
  std::vector<Layer> layers_;
  std::vector<float> output_;
  std::vector<float> upstream_;
};

}  // namespace fedring::builtin
