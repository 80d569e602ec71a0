// The built-in model: linear layers with ReLU between them, under mean cross-entropy. It runs on the calling
// thread alone, so its bits do not depend on the number of cores.
#pragma once

#include <span>
#include <vector>

#include "job/tensors.hpp"
#include "trainer/api/run.hpp"
#include "trainer/builtin/dataset.hpp"

namespace fedring::builtin {

class Mlp {
 public:
  /// Callbacks that follow the passes. Their argument is an index into `tensors()`.
  struct Hooks {
    std::function<void(std::size_t)> before_use;  ///< Before the forward pass uses the tensor.
    std::function<void()> before_backward;        ///< Before the backward pass that completes the gradient.
    std::function<void(std::size_t)> gradient_ready;  ///< Once the tensor has its gradient.
  };

  /// `tensors` has a weight [out, in] and a bias for each layer. They are initialised as in PyTorch's
  /// nn.Linear: uniformly within 1/sqrt(in).
  Mlp(const job::Tensors& tensors, std::uint64_t seed);
  Mlp(Mlp&&) = delete;

  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }
  /// All tensors, end to end.
  std::span<float> values() { return values_; }
  std::span<float> gradient() { return gradient_; }

  /// Sets the gradient of the mean loss over these rows. Returns the sum of their losses.
  double backpropagate(const Dataset& data, std::span<const std::uint32_t> rows,
                       const Hooks* hooks = nullptr);
  /// Returns the metrics "loss" and "accuracy".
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
  Score forward(const Dataset& data, std::span<const std::uint32_t> rows, const Hooks* hooks);
  /// Takes the loss's gradient from `output_`, and adds to the tensors' gradients.
  void backward(int rows, const Hooks* hooks);

  std::vector<float> values_;
  std::vector<float> gradient_;
  std::vector<Tensor> tensors_;
  std::vector<Layer> layers_;
  std::vector<float> output_;
  std::vector<float> upstream_;
};

}  // namespace fedring::builtin
