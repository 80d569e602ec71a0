#include "tests/support/reference.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace fedring::test {
namespace {

using Vector = std::vector<double>;

std::string weight_name(std::size_t layer) { return fmt::format("layers.{}.weight", layer); }
std::string bias_name(std::size_t layer) { return fmt::format("layers.{}.bias", layer); }

/// In [-1, 1].
double draw(std::mt19937& random) { return static_cast<double>(random() % 513) / 256 - 1; }

/// The input, each hidden layer's output, and the logits.
std::vector<Vector> activations(const Weights& weights, const Vector& input) {
  const std::size_t layers = weights.size() / 2;
  std::vector<Vector> all{input};
  for (std::size_t layer = 0; layer < layers; ++layer) {
    const Vector in = all.back();
    Vector out = weights.at(bias_name(layer)).values;
    for (std::size_t o = 0; o < out.size(); ++o) {
      for (std::size_t i = 0; i < in.size(); ++i)
        out[o] += weights.at(weight_name(layer)).values[o * in.size() + i] * in[i];
      if (layer + 1 < layers) out[o] = std::max(out[o], 0.0);
    }
    all.push_back(out);
  }
  return all;
}

Weights zeros_like(Weights weights) {
  for (auto& [name, tensor] : weights) std::ranges::fill(tensor.values, 0);
  return weights;
}

}  // namespace

Samples make_samples(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Samples samples(count);
  for (Sample& sample : samples) {
    sample = {{draw(random), draw(random), draw(random)}, random() % 3};
    sample.features[sample.label] += 1.5;
  }
  return samples;
}

std::string csv_of(const Samples& samples) {
  std::string text = "a,b,c,label\n";
  for (const Sample& sample : samples)
    text += fmt::format("{},{}\n", fmt::join(sample.features, ","), sample.label);
  return text;
}

Weights make_weights(const std::vector<std::size_t>& widths) {
  std::mt19937 random(widths.size());
  Weights weights;
  for (std::size_t layer = 0; layer + 1 < widths.size(); ++layer) {
    weights[weight_name(layer)] = {{widths[layer + 1], widths[layer]},
                                   Vector(widths[layer + 1] * widths[layer])};
    weights[bias_name(layer)] = {{widths[layer + 1]}, Vector(widths[layer + 1])};
  }
  for (auto& [name, tensor] : weights)
    std::ranges::generate(tensor.values, [&] { return static_cast<float>(draw(random) * 0.61); });
  return weights;
}

Loss loss_of(const Weights& weights, std::span<const Sample> batch) {
  const auto count = static_cast<double>(batch.size());
  Loss loss{.gradient = zeros_like(weights)};
  for (const Sample& sample : batch) {
    const std::vector<Vector> all = activations(weights, sample.features);
    Vector slope = all.back();
    double sum = 0;
    for (const double logit : slope) sum += std::exp(logit);
    loss.mean += (std::log(sum) - slope[sample.label]) / count;
    if (std::ranges::max(slope) == slope[sample.label]) loss.accuracy += 1 / count;
    for (double& value : slope) value = std::exp(value) / sum;
    slope[sample.label] -= 1;

    for (std::size_t layer = all.size() - 1; layer-- > 0;) {
      const Vector& in = all[layer];
      Vector below(in.size());
      for (std::size_t o = 0; o < slope.size(); ++o) {
        loss.gradient[bias_name(layer)].values[o] += slope[o] / count;
        for (std::size_t i = 0; i < in.size(); ++i) {
          loss.gradient[weight_name(layer)].values[o * in.size() + i] += slope[o] * in[i] / count;
          if (in[i] > 0) below[i] += slope[o] * weights.at(weight_name(layer)).values[o * in.size() + i];
        }
      }
      slope = below;
    }
  }
  return loss;
}

void ReferenceOptimizer::step(Weights& weights, std::span<const Sample> batch, const Weights* anchor,
                              double mu) {
  const Weights gradient = loss_of(weights, batch).gradient;
  const auto setting = [&](const char* key) { return settings_.at(key).get<double>(); };
  ++steps_;
  for (auto& [name, tensor] : weights) {
    for (std::size_t i = 0; i < tensor.values.size(); ++i) {
      double& w = tensor.values[i];
      const double g =
          gradient.at(name).values[i] + (anchor != nullptr ? mu * (w - anchor->at(name).values[i]) : 0);
      auto& [m, v] = moments_[name][i];
      if (settings_.at("name") == "sgd") {
        m = setting("momentum") * m + g + setting("weight_decay") * w;
        w -= setting("lr") * m;
        continue;
      }
      m = setting("beta1") * m + (1 - setting("beta1")) * g;
      v = setting("beta2") * v + (1 - setting("beta2")) * g * g;
      const double m_hat = m / (1 - std::pow(setting("beta1"), steps_));
      const double v_hat = v / (1 - std::pow(setting("beta2"), steps_));
      w -= setting("lr") * (setting("weight_decay") * w + m_hat / (std::sqrt(v_hat) + setting("eps")));
    }
  }
}

void ReferenceServer::step(Weights& global, const Weights& mean) {
  const auto setting = [&](const char* key) { return settings_.at(key).get<double>(); };
  const std::string kind = settings_.at("name");
  for (auto& [name, tensor] : global) {
    for (std::size_t i = 0; i < tensor.values.size(); ++i) {
      double& x = tensor.values[i];
      const double d = mean.at(name).values[i] - x;
      auto& [m, v] = moments_[name][i];
      if (kind == "fedavg") {
        x += setting("lr") * d;
      } else if (kind == "fedavgm" || kind == "diloco") {
        m = setting("momentum") * m + d;
        x += setting("lr") * (kind == "diloco" ? d + setting("momentum") * m : m);
      } else if (kind == "fedadam" || kind == "fedyogi" || kind == "fedadagrad") {
        m = setting("beta1") * m + (1 - setting("beta1")) * d;
        if (kind == "fedadam") v = setting("beta2") * v + (1 - setting("beta2")) * d * d;
        if (kind == "fedyogi") v -= (1 - setting("beta2")) * std::copysign(d * d, v - d * d);
        if (kind == "fedadagrad") v += d * d;
        x += setting("lr") * m / (std::sqrt(v) + setting("tau"));
      } else {
        throw std::invalid_argument("the reference has no server optimiser " + kind);
      }
    }
  }
}

Weights weighted_mean(const std::vector<std::pair<Weights, double>>& models) {
  double total = 0;
  for (const auto& [model, weight] : models) total += weight;
  Weights mean = zeros_like(models.front().first);
  for (const auto& [model, weight] : models) {
    for (auto& [name, tensor] : mean) {
      for (std::size_t i = 0; i < tensor.values.size(); ++i)
        tensor.values[i] += model.at(name).values[i] * weight / total;
    }
  }
  return mean;
}

double largest_difference(const Weights& a, const Weights& b) {
  if (a.size() != b.size()) return INFINITY;
  double largest = 0;
  for (const auto& [name, tensor] : a) {
    if (tensor.shape != b.at(name).shape) return INFINITY;
    for (std::size_t i = 0; i < tensor.values.size(); ++i) {
      const double difference = std::abs(tensor.values[i] - b.at(name).values[i]);
      largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
    }
  }
  return largest;
}

}  // namespace fedring::test
