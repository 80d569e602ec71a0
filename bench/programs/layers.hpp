// The sizes and costs of two well-known networks' layers, worked out from their definitions for 224 x 224
// images, and how soon a step of them can be over on a given link.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fedring::bench {

struct Layer {
  std::vector<std::uint64_t> tensors;  ///< The number of fp32 elements in each tensor.
  double forward_s = 0;                ///< Backward takes twice as long.
};

/// The layers in order from the input. `name` is "vgg19", "resnet50" or "embedding", which is one tensor of
/// 30,000 x 1,000. Each tensor has 1 / `shrink` of its elements, and each layer takes its FLOPs' share of
/// `compute_s`.
std::vector<Layer> layers_of(const std::string& name, std::uint64_t shrink, double compute_s);

double bytes_of(const std::vector<Layer>& layers);

/// A step's time if slices were infinitely small, and came back as they went out. Always sending the
/// shallowest layer that waits is then the best that any schedule can do.
double best_step_s(const std::vector<Layer>& layers, double bytes_per_s);

}  // namespace fedring::bench
