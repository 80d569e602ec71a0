#include "trainer/builtin/mlp.hpp"

#include <cblas.h>

#include <algorithm>
#include <cassert>
#include <cmath>

#include "trainer/builtin/random.hpp"

namespace fedring::builtin {
namespace {

/// A larger batch is processed in parts, so memory does not grow with the batch.
constexpr std::size_t most_rows = 512;

std::span<const std::uint32_t> slice(std::span<const std::uint32_t> rows, std::size_t first) {
  return rows.subspan(first, std::min(most_rows, rows.size() - first));
}

/// Turns logits into probabilities, and returns the cross-entropy of `label`.
double softmax(std::span<float> logits, std::uint32_t label) {
  const float largest = *std::ranges::max_element(logits);
  const double margin = static_cast<double>(largest) - logits[label];
  double sum = 0;
  for (float& value : logits) {
    value = std::exp(value - largest);
    sum += value;
  }
  for (float& value : logits) value = static_cast<float>(value / sum);
  return std::log(sum) + margin;
}

}  // namespace

Mlp::Mlp(const job::Tensors& tensors, std::uint64_t seed) {
  assert(!tensors.empty() && tensors.size() % 2 == 0);
  openblas_set_num_threads(1);
  std::size_t total = 0;
  for (const job::TensorSpec& spec : tensors) total += spec.elements();
  values_.resize(total);
  gradient_.resize(total);

  std::size_t offset = 0;
  std::vector<Part> parts;
  for (const job::TensorSpec& spec : tensors) {
    parts.push_back({values().subspan(offset, spec.elements()), gradient().subspan(offset, spec.elements())});
    tensors_.push_back({spec.name, spec.shape, parts.back().values, parts.back().gradient});
    offset += spec.elements();
  }
  Random random(seed, "weights");
  for (std::size_t i = 0; i < tensors_.size(); i += 2) {
    const Tensor& weight = tensors_[i];
    const Layer& layer = layers_.emplace_back(
        Layer{static_cast<int>(weight.shape[1]), static_cast<int>(weight.shape[0]), parts[i], parts[i + 1]});
    const float bound = 1 / std::sqrt(static_cast<float>(layer.in));
    for (const std::span<float> part : {layer.weight.values, layer.bias.values}) {
      for (float& value : part) value = random.uniform(-bound, bound);
    }
  }
}

Mlp::Score Mlp::forward(const Dataset& data, std::span<const std::uint32_t> rows, const Hooks* hooks) {
  std::vector<float>& features = layers_.front().input;
  features.clear();
  for (const std::uint32_t row : rows)
    features.insert(features.end(), data.row(row).begin(), data.row(row).end());

  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    for (std::size_t tensor = 2 * i; hooks != nullptr && tensor < 2 * i + 2; ++tensor)
      hooks->before_use(tensor);
    const bool last = i + 1 == layers_.size();
    std::vector<float>& out = last ? output_ : layers_[i + 1].input;
    out.clear();
    for (std::size_t row = 0; row < rows.size(); ++row)
      out.insert(out.end(), layer.bias.values.begin(), layer.bias.values.end());
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, static_cast<int>(rows.size()), layer.out, layer.in,
                1, layer.input.data(), layer.in, layer.weight.values.data(), layer.in, 1, out.data(),
                layer.out);
    if (last) break;
    for (float& value : out) value = value < 0 ? 0 : value;
  }

  Score score;
  const std::size_t classes = layers_.back().out;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::span<float> logits = std::span(output_).subspan(i * classes, classes);
    const std::uint32_t label = data.labels[rows[i]];
    if (std::ranges::max_element(logits) == logits.begin() + label) ++score.correct;
    score.loss += softmax(logits, label);
  }
  return score;
}

void Mlp::backward(int rows, const Hooks* hooks) {
  if (hooks != nullptr) hooks->before_backward();
  for (std::size_t i = layers_.size(); i-- > 0;) {
    const Layer& layer = layers_[i];
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, layer.out, layer.in, rows, 1, output_.data(),
                layer.out, layer.input.data(), layer.in, 1, layer.weight.gradient.data(), layer.in);
    const std::span<float> bias = layer.bias.gradient;
    for (std::size_t first = 0; first < output_.size(); first += bias.size()) {
      for (std::size_t j = 0; j < bias.size(); ++j) bias[j] += output_[first + j];
    }
    for (std::size_t tensor = 2 * i; hooks != nullptr && tensor < 2 * i + 2; ++tensor)
      hooks->gradient_ready(tensor);
    if (i == 0) break;

    upstream_.resize(layer.input.size());
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, layer.in, layer.out, 1, output_.data(),
                layer.out, layer.weight.values.data(), layer.in, 0, upstream_.data(), layer.in);
    for (std::size_t j = 0; j < upstream_.size(); ++j) upstream_[j] = layer.input[j] > 0 ? upstream_[j] : 0;
    output_.swap(upstream_);
  }
}

double Mlp::backpropagate(const Dataset& data, std::span<const std::uint32_t> rows, const Hooks* hooks) {
  std::ranges::fill(gradient_, 0);
  const std::size_t classes = layers_.back().out;
  double loss = 0;
  for (std::size_t first = 0; first < rows.size(); first += most_rows) {
    const auto part = slice(rows, first);
    loss += forward(data, part, hooks).loss;
    for (std::size_t i = 0; i < part.size(); ++i) output_[i * classes + data.labels[part[i]]] -= 1;
    for (float& value : output_) value /= static_cast<float>(rows.size());
    backward(static_cast<int>(part.size()), first + part.size() == rows.size() ? hooks : nullptr);
  }
  return loss;
}

Evaluation Mlp::evaluate(const Dataset& data) {
  if (data.size() == 0) return {};
  const std::vector<std::uint32_t> rows = every_row(data.labels);
  Score total;
  for (std::size_t first = 0; first < rows.size(); first += most_rows) {
    const Score score = forward(data, slice(rows, first), nullptr);
    total = {total.loss + score.loss, total.correct + score.correct};
  }
  const auto samples = static_cast<double>(rows.size());
  return {rows.size(),
          {{"loss", total.loss / samples}, {"accuracy", static_cast<double>(total.correct) / samples}}};
}

}  // namespace fedring::builtin
