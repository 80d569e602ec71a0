#include "bench/programs/layers.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace fedring::bench {
namespace {

using Count = std::uint64_t;

/// The layer has its FLOPs in `forward_s`, until `layers_of` scales them. A dense layer is a convolution of
/// size 1 on an image of size 1.
Layer convolution(Count in, Count out, Count kernel, Count side, bool normalised) {
  const Count weights = in * out * kernel * kernel;
  Layer layer{{weights, out}, static_cast<double>(weights * side * side)};
  if (normalised) layer.tensors.push_back(out);
  return layer;
}

std::vector<Layer> vgg19() {
  std::vector<Layer> layers;
  Count in = 3;
  Count side = 224;
  for (const auto [count, out] : {std::array<Count, 2>{2, 64}, {2, 128}, {4, 256}, {4, 512}, {4, 512}}) {
    for (Count i = 0; i < count; ++i, in = out) layers.push_back(convolution(in, out, 3, side, false));
    side /= 2;
  }
  in *= side * side;
  for (const Count out : {4096, 4096, 1000})
    layers.push_back(convolution(std::exchange(in, out), out, 1, 1, false));
  return layers;
}

std::vector<Layer> resnet50() {
  std::vector<Layer> layers{convolution(3, 64, 7, 112, true)};
  Count in = 64;
  Count side = 56;
  for (const auto [blocks, width] : {std::array<Count, 2>{3, 64}, {4, 128}, {6, 256}, {3, 512}}) {
    for (Count block = 0; block < blocks; ++block, in = 4 * width) {
      layers.push_back(convolution(in, width, 1, side, true));
      if (block == 0 && width > 64) side /= 2;
      layers.push_back(convolution(width, width, 3, side, true));
      layers.push_back(convolution(width, 4 * width, 1, side, true));
      if (block == 0) layers.push_back(convolution(in, 4 * width, 1, side, true));
    }
  }
  layers.push_back(convolution(in, 1000, 1, 1, false));
  return layers;
}

double bytes_of(const Layer& layer) {
  double bytes = 0;
  for (const Count elements : layer.tensors) bytes += static_cast<double>(elements * sizeof(float));
  return bytes;
}

}  // namespace

std::vector<Layer> layers_of(const std::string& name, std::uint64_t shrink, double compute_s) {
  std::vector<Layer> layers = name == "vgg19"      ? vgg19()
                              : name == "resnet50" ? resnet50()
                                                   : std::vector<Layer>{{{Count{30'000} * 1000}, 1}};
  double flops = 0;
  for (const Layer& layer : layers) flops += layer.forward_s;
  for (Layer& layer : layers) {
    layer.forward_s *= compute_s / 3 / flops;
    for (Count& elements : layer.tensors) elements = (elements + shrink - 1) / shrink;
  }
  return layers;
}

double bytes_of(const std::vector<Layer>& layers) {
  double bytes = 0;
  for (const Layer& layer : layers) bytes += bytes_of(layer);
  return bytes;
}

// A step is counted from the start of backward, when the link is idle, to the end of the next forward.
double best_step_s(const std::vector<Layer>& layers, double bytes_per_s) {
  std::vector<double> unsent_s(layers.size());
  double now = 0;
  for (std::size_t layer = layers.size(); layer-- > 0;) {
    double spare = 2 * layers[layer].forward_s;
    now += spare;
    for (double& waiting : unsent_s) {
      const double sent = std::min(waiting, spare);
      waiting -= sent;
      spare -= sent;
    }
    unsent_s[layer] = bytes_of(layers[layer]) / bytes_per_s;
  }
  double link_free = now;
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    link_free += unsent_s[layer];
    now = std::max(now, link_free) + layers[layer].forward_s;
  }
  return now;
}

}  // namespace fedring::bench
